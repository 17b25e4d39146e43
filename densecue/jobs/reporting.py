"""Score finished models on a worker: on the reporting split, and against the champion."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from densecue.distributed.resources import Allocation, wait_until_free
from densecue.distributed.tasks import run_task
from densecue.inference.windows import cuts_any
from densecue.jobs.lifecycle import OpenJob
from densecue.runs.champion import split_scores
from densecue.runs.state import Entry

logger = logging.getLogger(__name__)

_Result = TypeVar("_Result")


def score_for_reporting(entries: Sequence[Entry], job: OpenJob) -> None:
    recipe, state, context, waiting = job.recipe, job.state, job.context, []
    # Validation has scored this split already, unless windows would change its events.
    is_scored = not recipe.validation.tuning_share and not cuts_any(recipe, context.shards)
    for entry in entries:
        if is_scored:
            entry.reporting = entry.best.scores if entry.best else None
        elif entry.reporting is None and (bundle := state.bundle(entry)):
            waiting.append((entry, bundle))
    if waiting:
        split, bundles = recipe.validation.split, [bundle for _, bundle in waiting]
        logger.info("Scoring %s on %s", ", ".join(entry.name for entry, _ in waiting), split)
        work = partial(split_scores, bundles, context.shards, split, None)
        for (entry, _), scores in zip(waiting, on_worker(work, bundles, job), strict=True):
            entry.reporting = scores
    state.save()


def on_worker(work: Callable[[str], _Result], bundles: Sequence[Path], job: OpenJob) -> _Result:
    """Run `work`, which takes a device, in one run's share of the cluster."""
    context, allocation = job.context, job.context.allocation
    wait_until_free(allocation, job.recipe.resources.start_timeout)
    task, needs = partial(_run, work, allocation), [context.shards.folder, *bundles]
    return run_task(task, allocation, context.output, with_gpu=True, needs=needs)


def _run(work: Callable[[str], _Result], allocation: Allocation) -> _Result:
    import torch

    torch.set_num_threads(max(1, int(allocation.cpus)))
    return work("cuda" if allocation.gpus else "cpu")
