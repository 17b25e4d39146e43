"""Bring MLflow up to date with a job's state in the background, so that no outage stops training.

What has been delivered is read back from MLflow itself. After any fault, and in any later start,
delivery therefore goes on where it stopped, in the same runs.
"""

import json
import logging
import os
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from mlflow.exceptions import MlflowException

from densecue import storage
from densecue.data.shards import Shards
from densecue.errors import DensecueError, HaltError
from densecue.runs.state import STATE, TOP, Entry, JobState
from densecue.tracking.location import Location
from densecue.tracking.tracker import Run, Tracker, describe, reporting_metrics
from densecue.training.faults import named_fault

logger = logging.getLogger(__name__)

_Result = TypeVar("_Result")

_JOB, _ENTRY = "densecue.job", "densecue.entry"
_SECONDS_BETWEEN_TRIES = 1.0
_SECONDS_TO_SAY_GOODBYE = 15
_SECONDS_OF_PATIENCE = 600


@dataclass
class _Delivered:
    run: Run
    status: str | None = None
    """None until the settings are logged."""
    epochs: int = 0
    has_reporting: bool = False


class Uploader:
    def __init__(self, tracker: Tracker, state: JobState, shards: Shards) -> None:
        self.tracker, self._state, self._shards = tracker, state, shards
        self._delivered: dict[str, _Delivered] | None = None
        self._turn, self._closing = threading.RLock(), threading.Event()
        self._thread = threading.Thread(target=self._keep_delivering, daemon=True)
        self._is_failing = False

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing.set()
        self._thread.join(_SECONDS_TO_SAY_GOODBYE)
        if self._thread.is_alive() or self._is_failing:
            logger.warning("MLflow lacks some of the results. Repeat the command to deliver them.")

    def when_delivered(self, action: Callable[[dict[str, Run]], _Result]) -> _Result:
        """Call `action` with the runs by their keys. Both wait for a server that is down."""
        deadline = time.monotonic() + _SECONDS_OF_PATIENCE
        while True:
            try:
                with self._turn:
                    return action({key: known.run for key, known in self._deliver().items()})
            except DensecueError:
                raise
            except Exception as error:  # HTTP, SQL and storage errors share no base class.
                if not self._may_pass(error) or time.monotonic() > deadline:
                    raise named_fault(error, self._state.folder) or HaltError(
                        f"MLflow at {self.tracker.location.shown} did not take the results, which "
                        f"are safe. Repeat the command to deliver them. {describe(error)}"
                    ) from None
                self._note_failure(error)
            time.sleep(_SECONDS_BETWEEN_TRIES)

    def _may_pass(self, error: Exception) -> bool:
        if self.tracker.location.is_embedded:
            return False
        code = error.get_http_status_code() if isinstance(error, MlflowException) else 500
        return code >= 500 or code in (408, 429)

    def _keep_delivering(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._closing.wait(_SECONDS_BETWEEN_TRIES)
            try:
                self._deliver()
            except Exception as error:  # Whatever it is, training goes on.
                self._note_failure(error)

    def _note_failure(self, error: Exception) -> None:
        # A fault of this machine, such as a full disk, stops the job, which then names it.
        is_local = self.tracker.location.is_embedded and named_fault(error, self._state.folder)
        if not (self._is_failing or is_local):
            logger.warning("MLflow is unavailable, and will be updated later: %s", describe(error))
        self._is_failing = True

    def _deliver(self) -> dict[str, _Delivered]:
        with self._turn:
            # Forgotten meanwhile: a request that fails may still have taken effect.
            known, self._delivered = self._delivered, None
            entries = list(self._state.entries.values())
            delivered = self._look_up(entries[0]) if known is None and entries else known or {}
            for entry in entries:
                if entry.key not in delivered:
                    delivered[entry.key] = _Delivered(self._start(entry, delivered.get(TOP)))
                self._update(entry, delivered[entry.key])
            # One whose entry began since the list was taken waits for the next turn.
            while (activities := self._state.activities) and activities[0][0] in delivered:
                key, activity = activities[0]
                delivered[key].run.log_activity(activity)
                activities.popleft()
            self._delivered = delivered or None
            if self._is_failing:
                logger.info("MLflow is up to date again")
            self._is_failing = False
            return delivered

    def _look_up(self, top: Entry) -> dict[str, _Delivered]:
        client, delivered = self.tracker.client, {}
        experiment = self.tracker.experiment(top.recipe.dataset)
        query, page = f"tags.`{_JOB}` = '{self._state.stored.id}'", None
        while True:
            runs = client.search_runs([experiment], query, page_token=page)
            for run in runs:
                tags, metrics = run.data.tags, run.data.metrics
                delivered[tags[_ENTRY].removeprefix("/")] = _Delivered(
                    Run(client, run.info.run_id),
                    tags.get("status"),
                    int(metrics.get("epoch", 0)),
                    any(name.startswith("reporting/") for name in metrics),
                )
            if not (page := runs.token):
                return delivered

    def _start(self, entry: Entry, parent: _Delivered | None) -> Run:
        tags = {_JOB: self._state.stored.id, _ENTRY: f"/{entry.key}", "kind": entry.kind}
        name = entry.name
        if parent:
            tags["mlflow.parentRunId"] = parent.run.id
            name = f"{self._state.folder.name} / {entry.recipe.family} / {name}"
        if entry.origin:
            tags |= {"chosen_by": entry.origin, "sample": json.dumps(entry.sample)}
        return self.tracker.start_run(name, entry.recipe, self._shards, tags, entry.started)

    def _update(self, entry: Entry, known: _Delivered) -> None:
        # Read first: by the time that a run has ended, all of its epochs are in the state.
        status, error, ended, run = entry.status, entry.error, entry.ended, known.run
        if known.status is None:
            run.log_recipe(entry.recipe)
            run.log_dataset(entry.recipe.dataset, self._shards, "training")
            if entry.space:
                run.log_json("space.json", entry.space)
                # A row's label may have signs that MLflow refuses in a name.
                plain = {k: v for k, v in entry.space.items() if k not in ("rows", "files")}
                run.log_settings({"search": plain})
        for report in entry.reports[known.epochs :]:
            run.log_epoch(report, entry.recipe)
            known.epochs = report.epoch
        if entry.reporting and not known.has_reporting:
            run.log_metrics(reporting_metrics({"reporting": entry.reporting}, entry.recipe))
            known.has_reporting = True
        if known.status != status:
            run.set_status(status, error, ended)
            known.status = status


def shares_runs(folder: Path, began_at: str, location: Location) -> bool:
    """Whether the job in `folder` is a copy of one at `began_at` that uses the same store."""
    original = storage.local_path(began_at)
    if location.is_in_output and original.parent != location.output:
        return False
    if os.path.realpath(original) == os.path.realpath(folder):
        return False
    # Whoever holds the copy may have no keys to the original's bucket.
    return storage.is_remote(original) or os.path.exists(original / STATE)


def part_from_original(state: JobState, location: Location) -> None:
    """A copy gets runs of its own. A job that was moved keeps those that it had."""
    stored = state.stored
    if stored.folder and shares_runs(state.folder, stored.folder, location):
        stored.id = uuid.uuid4().hex
    stored.folder = storage.address(state.folder)
