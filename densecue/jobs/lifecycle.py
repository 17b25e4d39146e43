"""What `train` and `tune` share once Ray runs: open a job, score its models and register the best.

Each step is safe to repeat. This module imports Ray, so import it only inside `ray_session`.
"""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from densecue import storage
from densecue.config.recipe import Recipe
from densecue.data.shards import Shards
from densecue.data.tuning import hold_out
from densecue.distributed.resources import Allocation, check_nodes, wait_until_free
from densecue.distributed.tasks import run_task
from densecue.distributed.trial import TrialContext
from densecue.errors import HaltError, TransientError
from densecue.formats.predictions import write_predictions
from densecue.inference.bundle import Bundle
from densecue.inference.windows import cuts_any
from densecue.jobs.checks import JobData, files_for_workers
from densecue.runs import supervisor
from densecue.runs.baseline import baselines
from densecue.runs.champion import Verdict, Videos, challenge, objectives, scored_predictions
from densecue.runs.identity import Request
from densecue.runs.state import TOP, Entry, JobState, job_folder
from densecue.runs.summary import SUMMARY, baseline_scores, job_summary
from densecue.tracking.fetching import cached_bundle
from densecue.tracking.location import Location
from densecue.tracking.registry import register
from densecue.tracking.tracker import Run, Tracker, reporting_metrics, runs_url, save_view
from densecue.tracking.uploader import Uploader, part_from_original
from densecue.training.faults import naming_faults

logger = logging.getLogger(__name__)

Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class OpenJob:
    recipe: Recipe
    """With generated data in place."""
    context: TrialContext
    state: JobState
    uploader: Uploader

    def summary(self, best: Entry, refit: Entry | None = None) -> dict[str, Any]:
        """The part of the summary that runs and searches share."""
        stored, shards = self.state.stored, self.context.shards
        if "probe" not in (stored.baseline or {}):
            stored.baseline = baselines(shards, self.recipe)
        self.state.save()
        return job_summary(self.state, self.recipe, shards, best, refit, self.run_ids())

    def run_ids(self) -> dict[str, str]:
        return self.uploader.when_delivered(lambda runs: {key: r.id for key, r in runs.items()})

    def score_for_reporting(self, entries: Sequence[Entry]) -> None:
        validation, shards, waiting = self.recipe.validation, self.context.shards, []
        # Validation has scored this split already, unless windows would change its events.
        # But it keeps no predictions, and those of a trial cannot be made once its model is gone.
        runs = (entry for entry in entries if entry.kind in ("run", "refit"))
        scored = {entry.key for entry in runs if not entry.recipe.validation.tuning_share}
        if scored and cuts_any(self.recipe, shards):
            scored.clear()
        for entry in entries:
            if entry.key in scored:
                entry.reporting = entry.best.scores if entry.best else None
            elif entry.reporting is None and (bundle := self.state.bundle(entry)):
                waiting.append((entry, bundle))
        if waiting:
            split, bundles = validation.split, [bundle for _, bundle in waiting]
            logger.info("Scoring %s on %s", ", ".join(entry.name for entry, _ in waiting), split)
            work = partial(scored_predictions, bundles, shards, split, None)
            results = self._on_worker(work, bundles)
            for (entry, _), (scores, events) in zip(waiting, results, strict=True):
                write_predictions(path := self.state.folder / entry.predictions, events)
                storage.publish(path)
                entry.reporting = scores
        self.state.save()

    def conclude(
        self, best: Entry, summary: dict[str, Any], documents: Sequence[Path] = ()
    ) -> dict[str, Any]:
        """Register the best model and store the summary, which is returned with that model."""
        tracker, bundle = self.uploader.tracker, self.state.open_bundle(best)
        path = self.state.folder / SUMMARY

        def score(bundles: Sequence[Path], shards: Shards, videos: Videos) -> list[float]:
            logger.info("Comparing %s with the champion", best.name)
            return self._on_worker(partial(objectives, bundles, shards, videos), bundles)

        def judge(uri: str, label: str) -> Verdict:
            holder = Bundle.open(cached_bundle(uri, self.context.output))
            return challenge(bundle, holder, label, self.context.shards, score)

        def finish(runs: dict[str, Run]) -> dict[str, Any]:
            registration = register(tracker, runs[best.key], bundle, judge)
            model = asdict(registration) | {"uri": registration.uri}
            model["bundle"] = storage.address(bundle.folder)
            experiment = tracker.experiment(bundle.recipe.dataset)
            whole = {**summary, "model": model, "runs_url": runs_url(tracker.location, experiment)}
            storage.write(path, json.dumps(whole, indent=1) + "\n")
            top, reporting = runs[TOP], summary["reporting"]
            scores = baseline_scores(summary["baseline"], reporting["split"])
            if best.key != TOP:
                top.tag("best_run_id", runs[best.key].id)
                chosen = self.state.trials[best.number]
                top.log_metrics({"best_objective": chosen.objective})
                scores["reporting"] = reporting["scores"]
            top.log_metrics(reporting_metrics(scores, best.recipe))
            top.tag("tokenizer", reporting["tokenizer"])
            save_view(tracker.client, experiment)
            for document in (path, *documents):
                top.log_file(document)
            return whole

        return self.uploader.when_delivered(finish)

    def _on_worker(self, work: Callable[[str], Outcome], bundles: Sequence[Path]) -> Outcome:
        """Run `work`, which takes a device, in one run's share of the cluster."""
        allocation, needs = self.context.allocation, [self.context.shards.folder, *bundles]
        wait_until_free(allocation, self.recipe.resources.start_timeout)
        task = partial(_on_device, work, allocation)
        return run_task(task, allocation, self.context.output, with_gpu=True, needs=needs)


def _on_device(work: Callable[[str], Outcome], allocation: Allocation) -> Outcome:
    import torch

    torch.set_num_threads(max(1, int(allocation.cpus)))
    return work("cuda" if allocation.gpus else "cpu")


@contextmanager
def open_job(
    recipe: Recipe, data: JobData, allocation: Allocation, request: Request
) -> Iterator[OpenJob]:
    """Begin or continue the job, once the tracking store and every node are known to work."""
    recipe, output, shards = data.located(recipe), data.output, data.shards
    with naming_faults(output):
        location = Location.of(output)
        tracker = Tracker(location)
        server = location.shown if location.is_server else None
        check_nodes(output, files_for_workers(recipe), server)
        tracker.experiment(recipe.dataset)
        folder = job_folder(output, request)
        with JobState.open(folder, request.identity, request.given) as state:
            recipe, share = state.as_begun(recipe), recipe.validation.tuning_share
            # A job that version 0.1 began keeps its tuning split, whatever its start saw.
            if state.stored.begun_by in (None, "0.1.0") or recipe.validation.tuning_share != share:
                shards = hold_out(data.whole, recipe.validation.tuning_share)
            logger.info("%s", shards.describe())
            if state.entries:
                logger.info("Continuing %s", folder)
            part_from_original(state, location)
            supervisor.reopen_damaged(state)
            with Uploader(tracker, state, shards) as uploader:
                context = TrialContext(shards, output, folder, allocation)
                yield OpenJob(recipe, context, state, uploader)


@contextmanager
def ending(state: JobState, top: Entry) -> Iterator[None]:
    """Leave every run with a true status, however the block ends."""
    try:
        with naming_faults(state.folder):
            yield
    except BaseException as error:
        if isinstance(error, Exception) and top.status == "running":
            can_go_on = isinstance(error, HaltError | TransientError)
            top.end("interrupted" if can_go_on else "failed", str(error))
        state.interrupt()
        # The disk may be full. The next start then finds these runs cut short, as they were.
        with suppress(OSError, HaltError):
            state.save()
        raise
