"""What `train` and `tune` share: opening a job's data, state and MLflow runs, and ending them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from densecue.config.recipe import Recipe
from densecue.data.tuning import hold_out
from densecue.distributed.resources import Allocation, check_nodes
from densecue.distributed.trial import TrialContext
from densecue.errors import HaltError, TransientError
from densecue.jobs.checks import JobData, files_for_workers
from densecue.runs import retries
from densecue.runs.baseline import baselines
from densecue.runs.identity import Request
from densecue.runs.state import Entry, JobState, job_folder
from densecue.runs.summary import job_summary
from densecue.tracking.location import Location
from densecue.tracking.tracker import Tracker
from densecue.tracking.uploader import Uploader, part_from_original
from densecue.training.faults import naming_faults

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class OpenJob:
    recipe: Recipe
    """With generated data in place."""
    context: TrialContext
    state: JobState
    uploader: Uploader

    def summary(self, best: Entry) -> dict[str, Any]:
        """The part of the summary that runs and searches share."""
        stored, shards = self.state.stored, self.context.shards
        if "probe" not in (stored.baseline or {}):
            stored.baseline = baselines(shards, self.recipe)
        self.state.save()
        return job_summary(self.state, self.recipe, shards, best, self.run_ids())

    def run_ids(self) -> dict[str, str]:
        return self.uploader.when_delivered(lambda runs: {key: r.id for key, r in runs.items()})


@contextmanager
def open_job(
    recipe: Recipe,
    data: JobData,
    allocation: Allocation,
    request: Request,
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
            retries.reopen_damaged(state)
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
