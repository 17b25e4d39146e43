"""The trial function: a recipe's earlier stages, its examples, and its own training."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ray import tune

from densecue import storage
from densecue.config.recipe import Recipe
from densecue.data.shards import Shards
from densecue.distributed.failures import explained
from densecue.distributed.preprocessing import prepare_on_ray
from densecue.distributed.resources import Allocation, wait_until_free
from densecue.errors import DamageError, DensecueError, InputError
from densecue.families import parse_recipe
from densecue.files import fingerprint, fingerprint_path
from densecue.runs.messages import Message, Note, StageEnded, StageStarted
from densecue.training.damage import blame_damage, finished_stage, record_stage
from densecue.training.examples import Examples
from densecue.training.faults import trial_fault
from densecue.training.job import EpochReport, Job, bundle_folder, clear_run
from densecue.training.limits import limit_warnings
from densecue.training.preparation import examples_folder

MESSAGE = "message"
"""The one key of a result that is not an epoch of the trial's own recipe."""


@dataclass(frozen=True)
class TrialContext:
    """What all trials of one job share."""

    shards: Shards
    output: Path
    folder: Path
    allocation: Allocation


def run_trial(config: dict[str, Any], context: TrialContext) -> None:
    if "problem" in config:
        raise InputError(config["problem"])
    try:
        *earlier, last = (parse_recipe(values, "trial") for values in json.loads(config["stages"]))
        first = (earlier or [last])[0]
        start = Path(first.init_from) if first.init_from else None
        key = fingerprint_path(start) if start and earlier else None
        for number, recipe in enumerate(earlier, 1):
            key = _stage_key(context, recipe, key)
            start = _earlier_stage(context, StageStarted(number, key, recipe), start)
        _train(context, last, context.folder / config["key"], start, _report)
    except Exception as error:
        raise trial_fault(error, context.folder) from None


def _report(message: Message) -> None:
    tune.report(asdict(message) if isinstance(message, EpochReport) else {MESSAGE: message})


def _stage_key(context: TrialContext, recipe: Recipe, start_key: str | None) -> str:
    """A hash of all that decides a stage's weights, and of nothing else."""
    settings = recipe.cache_key()
    for name in ("dataset", "resources", "init_from", "init_settings"):
        del settings[name]
    del settings["validation"]["metrics"], settings["validation"]["batch_size"]
    examples = examples_folder(recipe, context.shards, context.output).name
    return fingerprint([settings, examples, start_key])


def _earlier_stage(context: TrialContext, stage: StageStarted, start: Path | None) -> Path:
    """The stage's bundle, from the cache if it is there."""
    folder = context.output / "cache" / "stages" / stage.key
    best_epochs = []

    def tell(message: Message) -> None:
        if isinstance(message, EpochReport):
            best_epochs.append(message.best_epoch)
        tune.report({MESSAGE: message})

    # Trials that share the stage wait here, and then find it done.
    with storage.claim(folder, wait=True):
        if finished := finished_stage(folder):
            tell(Note(f"reusing stage {stage.number} from {storage.address(folder)}"))
            return finished
        tell(stage)
        _train(context, stage.recipe, folder, start, tell)
        tell(StageEnded())
        bundle = storage.require(bundle_folder(folder, best_epochs[-1]))
        record_stage(bundle)
        clear_run(folder, keep=bundle)
    return bundle


def _train(
    context: TrialContext,
    recipe: Recipe,
    folder: Path,
    start: Path | None,
    tell: Callable[[Message], None],
) -> None:
    # It imports torch, which the driver has no use for.
    from densecue.distributed.trainer import fit

    shards, output = context.shards, context.output
    examples = Examples(examples_folder(recipe, shards, output))
    try:
        storage.require_undamaged(storage.require(shards.folder))
        if not examples.is_prepared:
            tell(Note("preparing examples", is_progress=True))
            wait_until_free(context.allocation, recipe.resources.start_timeout)
            prepare_on_ray(recipe, shards, output, context.allocation, tell)
        for what, count in examples.counts.items():
            tell(Note(f"{count} {what}"))
        for warning in limit_warnings(recipe, shards, examples.counts):
            tell(Note(warning))
        with explained("Ray Train", folder):
            fit(
                Job(recipe, shards.folder, examples.folder, folder, start), context.allocation, tell
            )
    except DamageError:
        raise
    except DensecueError as error:
        blame_damage(error, output, shards.folder, Examples(examples.folder))
        raise
