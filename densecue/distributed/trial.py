"""The trial function: a recipe's earlier stages, its examples, and its own training."""

import json
import math
import os
from collections.abc import Callable, Sequence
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
from densecue.runs.messages import Activity, Message, Note, StageEnded, StageStarted
from densecue.training.examples import Examples
from densecue.training.faults import blame_damage, finished_stage, record_stage
from densecue.training.job import EpochReport, Job, bundle_folder, clear_run
from densecue.training.preparation import (
    ShardPreparer,
    examples_folder,
    fit_assets,
    prepare_examples,
    runs_text_encoder,
    stage_key,
)


def prepare_on_ray(
    recipe: Recipe,
    shards: Shards,
    output: Path,
    allocation: Allocation,
    tell: Callable[[Message], None] = lambda message: None,
) -> Examples:
    """Only a pretrained text encoder is given a GPU. All else here is NumPy's work."""
    embeds = runs_text_encoder(recipe, shards, output)
    with_gpu = embeds and allocation.gpus > 0

    def fit(recipe: Recipe, shards: Shards, cache: Path) -> str:
        if embeds:
            tell(Note("embedding the training captions", is_progress=True))
        work = partial(fit_assets, recipe, shards, cache, "cuda" if with_gpu else "cpu")
        return run_task(work, allocation, output, with_gpu, needs=[shards.folder])

    def map_shards(
        make_preparer: Callable[[], ShardPreparer], items: Sequence[tuple[Path, bool]]
    ) -> list[dict[str, Any]]:
        cpus = min(1, allocation.cpus)
        # An actor takes longer to start than a shard takes to prepare.
        actors = min(math.ceil(len(items) / 2), allocation.workers * int(allocation.cpus / cpus))
        pool, files = Allocation(actors, cpus, gpus=0, concurrent_runs=1), []
        tell(Activity(0, len(items), "shards prepared"))
        for file in map_in_pool(make_preparer, items, pool, output, in_order=True):
            files.append(file)
            tell(Activity(len(files), len(items), "shards prepared"))
        return files

    return prepare_examples(recipe, shards, output, fit, map_shards)


MESSAGE = "message"
"""The one key of a result that is not an epoch of the trial's own recipe."""


@dataclass(frozen=True)
class TrialContext:
    """What all trials of one job share."""

    shards: Shards
    output: Path
    folder: Path
    allocation: Allocation


def run_trial(config: dict[str, Any], context: TrialContext, mailboxes: Any) -> None:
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
            start = _earlier_stage(context, mailboxes, StageStarted(number, key, recipe), start)
        _train(context, mailboxes, last, context.folder / config["key"], start, _report)


def _report(message: Message) -> None:
    tune.report(asdict(message) if isinstance(message, EpochReport) else {MESSAGE: message})


def _earlier_stage(
    context: TrialContext, mailboxes: Any, stage: StageStarted, start: Path | None
) -> Path:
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
        _train(context, mailboxes, stage.recipe, folder, start, tell)
        tell(StageEnded())
        bundle = bundle_folder(folder, best_epochs[-1])
        record_stage(bundle)
        clear_run(folder, keep=bundle)
    return bundle


def _train(
    context: TrialContext,
    mailboxes: Any,
    recipe: Recipe,
    folder: Path,
    start: Path | None,
    tell: Callable[[Message], None],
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
        fit(job, context.allocation, mailboxes, tell)
    except DamageError:
        raise
    except DensecueError:
        blame_damage(shards.folder, examples.folder)
        raise
