"""The trial function: a recipe's earlier stages, its examples, and its own training."""

import json
import math
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ray import tune

from densecue import storage
from densecue.config.recipe import Recipe
from densecue.data.shards import Shards
from densecue.distributed.resources import Allocation, wait_until_free
from densecue.distributed.tasks import as_worker, map_in_pool, run_task
from densecue.distributed.trainer import fit
from densecue.errors import DamageError, DensecueError, InputError
from densecue.families import parse_recipe
from densecue.files import fingerprint_path
from densecue.training.examples import Examples, blame_damage
from densecue.training.job import (
    Activity,
    EpochReport,
    Job,
    Message,
    Note,
    StageEnded,
    StageStarted,
    Tell,
    bundle_folder,
    clear_run,
    finished_stage,
    record_stage,
)
from densecue.training.preparation import (
    ShardPreparer,
    examples_folder,
    fit_assets,
    prepare_examples,
    runs_text_encoder,
    stage_key,
)

MESSAGE = "message"
"""The one key of a result that is not an epoch of the trial's own recipe."""


@dataclass(frozen=True)
class TrialContext:
    """What all trials of one job share."""

    shards: Shards
    output: Path
    folder: Path
    allocation: Allocation
    mailboxes: Any = None
    """The job's actor, while its trials run."""


def prepare_on_ray(
    recipe: Recipe,
    shards: Shards,
    output: Path,
    allocation: Allocation,
    tell: Tell = lambda message: None,
) -> Examples:
    """Only a pretrained text encoder is given a GPU. All else here is NumPy's work."""
    embeds = runs_text_encoder(recipe, shards, output)
    with_gpu = embeds and allocation.gpus > 0

    def fit(recipe: Recipe, shards: Shards, cache: Path) -> str:
        if embeds:
            tell(Note("embedding the training captions", is_progress=True))
        work = partial(fit_assets, recipe, shards, cache, "cuda" if with_gpu else "cpu")
        generated = [Path(recipe.dataset.root)] if recipe.dataset.generator else []
        return run_task(work, allocation, output, with_gpu, needs=[shards.folder, *generated])

    def map_shards(preparer: ShardPreparer, items: list[tuple[Path, bool]]) -> Iterator[Any]:
        cpus = min(1, allocation.cpus)
        # An actor takes longer to start than a shard takes to prepare.
        actors = min(math.ceil(len(items) / 2), allocation.workers * int(allocation.cpus / cpus))
        pool = Allocation(actors, cpus, gpus=0, concurrent_runs=1)
        needs = shards.folder, preparer.assets
        files = map_in_pool(lambda: preparer, items, pool, output, in_order=True, needs=needs)
        tell(Activity(0, len(items), "shards prepared"))
        for done, file in enumerate(files, 1):
            tell(Activity(done, len(items), "shards prepared"))
            yield file

    return prepare_examples(recipe, shards, output, fit, map_shards)


def run_trial(config: dict[str, Any], context: TrialContext) -> None:
    # Tune would fail the next trial in this process if this one took two seconds to return.
    os.environ["TUNE_FUNCTION_THREAD_TIMEOUT_S"] = "600"
    if "problem" in config:
        raise InputError(config["problem"])
    context = replace(context, allocation=replace(context.allocation, gpus=config["gpus"]))
    with as_worker(context.folder):
        *earlier, last = (parse_recipe(values, "trial") for values in json.loads(config["stages"]))
        first = (earlier or [last])[0]
        start = Path(first.init_from) if first.init_from else None
        key = fingerprint_path(start) if start and earlier else None
        for number, recipe in enumerate(earlier, 1):
            key = stage_key(recipe, context.shards, context.output, key)
            start = _earlier_stage(context, StageStarted(number, key, recipe), start)
        _train(context, last, context.folder / config["key"], start, _report)


def _report(message: Message) -> None:
    tune.report(asdict(message) if isinstance(message, EpochReport) else {MESSAGE: message})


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
            tell(Note(f"reusing stage {stage.number} from {folder}"))
            return finished
        tell(stage)
        _train(context, stage.recipe, folder, start, tell)
        tell(StageEnded())
        bundle = bundle_folder(folder, best_epochs[-1])
        record_stage(bundle)
        clear_run(folder, keep=bundle)
    return bundle


def _train(
    context: TrialContext, recipe: Recipe, folder: Path, start: Path | None, tell: Tell
) -> None:
    shards, output = context.shards, context.output
    examples = Examples(examples_folder(recipe, shards, output))
    try:
        if not examples.is_prepared:
            tell(Note("preparing examples", is_progress=True))
            wait_until_free(context.allocation, recipe.resources.start_timeout)
            examples = prepare_on_ray(recipe, shards, output, context.allocation, tell)
        for what, count in examples.counts.items():
            tell(Note(f"{count} {what}"))
        job = Job(recipe, shards.folder, examples.folder, folder, start)
        fit(job, context.allocation, context.mailboxes, tell)
    except DamageError:
        raise
    except DensecueError:
        blame_damage(shards.folder, examples.folder)
        raise
