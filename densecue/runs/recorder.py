"""Record and show what each run reports, and remove the weights that nothing needs."""

import logging
from collections.abc import Collection

from densecue import progress
from densecue.runs.messages import Activity, Message, Note, StageEnded, StageStarted
from densecue.runs.state import Entry, JobState, Status
from densecue.training.job import EpochReport, clear_run, is_complete

logger = logging.getLogger(__name__)

# So that `densecue status` sees a long epoch move.
_SECONDS_BETWEEN_SAVES = 15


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


_WITH_FOLDERS = ("run", "trial", "rerun")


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
