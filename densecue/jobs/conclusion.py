"""End a job: score its models, register the best, and attach its summary. It is safe to repeat."""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from densecue import storage
from densecue.data.shards import Shards
from densecue.distributed.resources import Allocation, wait_until_free
from densecue.distributed.tasks import run_task
from densecue.inference.bundle import Bundle
from densecue.inference.windows import cuts_any
from densecue.jobs.lifecycle import OpenJob
from densecue.runs.champion import Verdict, Videos, challenge, objectives, split_scores
from densecue.runs.state import TOP, Entry
from densecue.runs.summary import SUMMARY
from densecue.tracking.fetching import cached_bundle
from densecue.tracking.registry import register
from densecue.tracking.tracker import Run, reporting_metrics, runs_url, save_view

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


def conclude(
    job: OpenJob, best: Entry, summary: dict[str, Any], documents: list[Path]
) -> dict[str, Any]:
    """The summary with its model."""
    uploader, state, context = job.uploader, job.state, job.context
    bundle, path = state.open_bundle(best), state.folder / SUMMARY

    def score(bundles: Sequence[Path], shards: Shards, videos: Videos) -> list[float]:
        logger.info("Comparing %s with the champion", best.name)
        return on_worker(partial(objectives, bundles, shards, videos), bundles, job)

    def judge(uri: str, label: str) -> Verdict:
        holder = Bundle.open(cached_bundle(uri, context.output))
        return challenge(bundle, holder, label, context.shards, score)

    def finish(runs: dict[str, Run]) -> dict[str, Any]:
        registration = register(uploader.tracker, runs[best.key], bundle, judge)
        model = asdict(registration) | {"uri": registration.uri}
        model["bundle"] = storage.address(bundle.folder)
        tracker = uploader.tracker
        experiment = tracker.experiment(bundle.recipe.dataset)
        link = runs_url(tracker.location, experiment)
        whole = {**summary, "model": model, "runs_url": link}
        storage.write(path, json.dumps(whole, indent=1) + "\n")
        top, baseline, split = runs[TOP], summary["baseline"], summary["reporting"]["split"]
        scores = {"blind": baseline["scores"][split], "probe": (baseline["probe"] or {}).get(split)}
        if best.key != TOP:
            top.tag("best_run_id", runs[best.key].id)
            top.log_metrics({"best_objective": best.objective})
            scores["reporting"] = best.reporting
        top.log_metrics(reporting_metrics(scores, best.recipe))
        top.tag("tokenizer", summary["reporting"]["tokenizer"])
        save_view(tracker.client, experiment)
        for document in (path, *documents):
            top.log_file(document)
        return whole

    return uploader.when_delivered(finish)
