"""The driver's record of one run: progress for the user, and metrics for MLflow."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from densecue.config.recipe import Recipe
from densecue.data.shards import Shards
from densecue.distributed.mailbox import Message, Note, StageEnded, StageStarted
from densecue.tracking.runs import Run, Status, Tracker
from densecue.training.job import EpochReport, bundle_folder

logger = logging.getLogger(__name__)


@dataclass
class Journal:
    name: str
    recipe: Recipe
    folder: Path
    tracker: Tracker
    shards: Shards
    parent: Run | None = None
    said: set[str] = field(default_factory=set)
    """Notes already shown. Trials share it, so that a note common to all is shown once."""

    def __post_init__(self) -> None:
        self.run = self.tracker.start_run(self.name, self.recipe, self.shards, self.parent)
        self.run.log_recipe(self.recipe)
        self.reports: list[EpochReport] = []
        self.status: Status | None = None
        self.error: str | None = None
        self._stage: Journal | None = None

    def record(self, message: Message) -> None:
        if isinstance(message, StageStarted):
            name, parent = f"{self.name} stage {message.number}", self.parent or self.run
            self._stage = Journal(
                name, message.recipe, self.folder, self.tracker, self.shards, parent, self.said
            )
        elif self._stage and isinstance(message, StageEnded):
            self._stage.end("finished")
            self._stage = None
        elif self._stage:
            self._stage.record(message)
        elif isinstance(message, EpochReport):
            self.reports.append(message)
            self.run.log_epoch(message, self.recipe)
            logger.info("%s: %s", self.name, self._describe(message))
        elif isinstance(message, Note) and (message.is_progress or message.text not in self.said):
            self.said.add(message.text)
            logger.info("%s: %s", self.name, message.text)

    def _describe(self, report: EpochReport) -> str:
        validation = self.recipe.validation
        shown = {name: value for name, value in report.scores.items() if name in ("cider", "f1")}
        shown[validation.objective] = report.objective
        scores = ", ".join(f"{name} {value:.2f}" for name, value in shown.items())
        seconds = report.training_seconds + report.validation_seconds
        return (
            f"epoch {report.epoch}/{self.recipe.train.epochs} in {seconds:.0f} s, "
            f"loss {report.losses['total']:.3f}, {scores} ({validation.protocol})"
        )

    def end(self, status: Status, error: str | None = None) -> None:
        """Close the run, unless it is closed."""
        if self._stage:
            self._stage.end(status, error)
        if self.status is None:
            self.status, self.error = status, error
            self.run.end(status, error)

    @property
    def best(self) -> EpochReport | None:
        if not self.reports:
            return None
        return next(r for r in self.reports if r.epoch == self.reports[-1].best_epoch)

    @property
    def bundle(self) -> Path:
        return bundle_folder(self.folder, self.reports[-1].best_epoch)

    def summary(self) -> dict[str, Any]:
        best = self.best
        return {
            "status": self.status,
            "run_id": self.run.id,
            "epochs": len(self.reports),
            "best_epoch": best and best.epoch,
            "objective": best and best.objective,
            "scores": best and best.scores,
            "bundle": best and str(self.bundle),
            "error": self.error,
        }
