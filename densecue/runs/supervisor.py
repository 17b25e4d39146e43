"""Watch over a job's runs: record their reports, restart those that fail, and remove the weights
that nothing needs. Ray Train restarts nothing itself."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence

from densecue import progress
from densecue.errors import CrashError, DensecueError, HaltError, TransientError
from densecue.runs.state import Entry, JobState, Status
from densecue.training.faults import GpuMemoryError
from densecue.training.job import (
    Activity,
    EpochReport,
    Message,
    Note,
    StageEnded,
    StageStarted,
    bundle_damage,
    clear_run,
    fetch_bundles,
    is_complete,
)

logger = logging.getLogger(__name__)

# So that `densecue status` sees a long epoch move.
_SECONDS_BETWEEN_SAVES = 15
_FAILURES_ALIKE = 3
_WITH_FOLDERS = ("run", "trial", "rerun", "refit")


class Recorder:
    def __init__(self, state: JobState, entry: Entry, said: set[str]) -> None:
        """Trials share `said`, so that a note which is common to all is shown once."""
        self._state, self.entry, self._said = state, entry, said
        self._stage: Recorder | None = None

    def record(self, message: Message) -> None:
        if isinstance(message, StageStarted):
            stage = Entry(
                key=f"stage-{message.key}",
                name=f"{self.entry.name} stage {message.number}",
                kind="stage",
                settings=message.recipe.to_json(),
            )
            self._stage = Recorder(self._state, self._state.begin(stage), self._said)
        elif self._stage and isinstance(message, StageEnded):
            self._stage.end("finished")
            self._stage = None
        elif self._stage:
            self._stage.record(message)
        elif isinstance(message, EpochReport):
            if message not in self.entry.reports:
                # This replaces earlier epochs only if the user has deleted their checkpoint.
                self.entry.reports[message.epoch - 1 :] = [message]
                self._state.save()
                logger.info("%s: %s", self.entry.name, self._describe(message))
        elif isinstance(message, Activity):
            self._state.activities.append((self.entry.key, message))
            self._show(message)
        elif isinstance(message, Note) and (message.is_progress or message.text not in self._said):
            self._said.add(message.text)
            logger.info("%s: %s", self.entry.name, message.text)

    def _show(self, activity: Activity) -> None:
        done, total = activity.done, activity.total
        self.entry.standing = str(progress.advance(self.entry.name, done, total, activity.unit))
        if self._state.seconds - self._state.stored.seconds > _SECONDS_BETWEEN_SAVES:
            self._state.save()

    def _describe(self, report: EpochReport) -> str:
        recipe = self.entry.recipe
        shown = {name: value for name, value in report.scores.items() if name in ("cider", "f1")}
        shown[recipe.validation.objective] = report.objective
        scores = ", ".join(f"{name} {value:.2f}" for name, value in shown.items())
        seconds = report.training_seconds + report.validation_seconds
        last = recipe.train.last_epoch
        line = f"epoch {report.epoch}/{last} in {seconds:.0f} s, loss {report.losses['total']:.3f}"
        if report.scores:
            line += (
                f", {scores} ({recipe.validation.selection_split}, {recipe.validation.protocol})"
            )
        if report.epoch < last and is_complete(recipe, self.entry.reports):
            line += f". Stopping early: none has beaten epoch {report.best_epoch}"
        return line

    def end(self, status: Status, error: str | None = None) -> None:
        if self._stage:
            self._stage.end(status, error)
        progress.end(self.entry.name)
        self.entry.end(status, error)
        self._state.save()


def tidy(state: JobState, wanted: Collection[Entry]) -> None:
    """An ended run loses its checkpoint, and its bundle too unless it is `wanted`."""
    keys = {entry.key for entry in wanted}
    ended = [e for e in state.entries.values() if e.is_over and e.kind in _WITH_FOLDERS]
    for entry in ended:
        if entry.has_bundle and entry.key not in keys:
            entry.has_bundle, entry.is_tidy = False, False
    # The state goes first, so that it never names what is gone.
    state.save()
    for entry in ended:
        if not entry.is_tidy:
            clear_run(state.folder / entry.key, state.bundle(entry))
            entry.is_tidy = True


class Restarts:
    """Decides whether a run that has failed goes on from its checkpoint, and on what GPU share."""

    def __init__(self, gpus: float, concurrent: int, runs_on_whole_gpus: int) -> None:
        self.gpus, self.concurrent, self._runs_on_whole_gpus = gpus, concurrent, runs_on_whole_gpus
        self._losses: Counter[str] = Counter()
        self._epochs: set[tuple[str, float]] = set()

    def note_epoch(self, key: str, ended: float) -> None:
        """A run that is started again repeats its earlier reports, which are no progress."""
        if (key, ended) not in self._epochs:
            self._epochs.add((key, ended))
            self._losses[key] = 0

    def judge(
        self, entry: Entry, error: DensecueError, gpus: float, allowed: int
    ) -> DensecueError | None:
        """The error that ends the run, or None if it starts again. It had a share of `gpus`."""
        if isinstance(error, GpuMemoryError) and 0 < gpus < 1:
            # All later runs get whole ones too, or their shares would never leave a GPU empty.
            self.gpus, self.concurrent = 1.0, min(self.concurrent, self._runs_on_whole_gpus)
            reason = "it ran out of memory on a shared GPU, so trials now get whole ones"
        elif isinstance(error, TransientError):
            self._losses[entry.key] += 1
            if self._losses[entry.key] > allowed:
                return CrashError(f"{error}\nIt was started {self._losses.pop(entry.key)} times.")
            reason = str(error).splitlines()[0][:200]
        else:
            return error
        logger.info("%s: restarting after epoch %d: %s", entry.name, len(entry.reports), reason)
        return None


def reopen_failed(state: JobState) -> None:
    for entry in state.entries.values():
        if entry.kind in ("trial", "rerun") and entry.status == "failed":
            logger.info("%s: failed before, and is tried again", entry.name)
            entry.second_try = None
            start_over(state, entry)


def note_crash(entry: Entry, error: DensecueError | None) -> None:
    """Unlike a loss that diverges, a crash may be the doing of the runs beside it."""
    if isinstance(error, CrashError) and entry.second_try is None:
        entry.second_try = "due"


def next_second_try(state: JobState) -> Entry | None:
    return next((e for e in state.entries.values() if e.second_try == "due"), None)


def reopen_crashed(state: JobState, entry: Entry) -> None:
    logger.info("%s: crashed, and is tried once more, alone", entry.name)
    entry.second_try = "begun"
    start_over(state, entry)


def reopen_damaged(state: JobState) -> None:
    """A run whose kept model no longer reads is trained again."""
    for entry in state.entries.values():
        if entry.kind in ("search", "stage") or not entry.has_bundle:
            continue
        found = map(bundle_damage, fetch_bundles(state.folder / entry.key))
        if damage := next(filter(None, found), None):
            logger.warning(
                "%s: its model is damaged (%s), and is trained again", entry.name, damage
            )
            start_over(state, entry)


def start_over(state: JobState, entry: Entry) -> None:
    entry.end("interrupted")
    entry.reports, entry.reporting = [], None
    entry.has_bundle, entry.is_tidy = True, False
    # The state goes first, so that it never names what is gone.
    state.save()
    clear_run(state.folder / entry.key, keep=None)


def halt_if_failing_alike(state: JobState, outcomes: Sequence[DensecueError | None]) -> None:
    """`outcomes` has the error, or None, of each run that has ended since the command began.

    Once a trial has had a score, only crashes count: a space may hold values that diverge.
    """
    if any(trial.status in ("finished", "pruned") for trial in state.trials):
        errors = [str(e) for e in outcomes[-_FAILURES_ALIKE:] if isinstance(e, CrashError)]
    else:
        errors = [str(trial.error) for trial in state.trials if trial.status == "failed"]
    causes = {re.sub(r"\d+", "", error.partition("\n")[0]) for error in errors}
    if len(errors) >= _FAILURES_ALIKE and len(causes) == 1:
        raise HaltError(
            f"{len(errors)} trials in a row failed alike, so the search stops. Mend the cause and "
            f"repeat the command with --retry-failed, or repeat it as it is to go on.\n{errors[-1]}"
        )


def failed_runs(state: JobState) -> dict[str, str]:
    """The cause of each failed trial and rerun, by its name."""
    runs = (entry for entry in state.entries.values() if entry.kind in ("trial", "rerun"))
    return {e.name: str(e.error).partition("\n")[0] for e in runs if e.status == "failed"}
