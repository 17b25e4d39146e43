"""What the loop is given, and what it reports. It needs no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path

from densecue import storage
from densecue.config.recipe import Recipe
from densecue.schema import Event

CHECKPOINT = "checkpoint.pt"
RAY_TRAIN_FILES = ("checkpoint_manager_snapshot.json", ".validate_storage_marker")
"""What Ray Train writes in a run's folder. No later start reads them."""


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    shards: Path
    examples: Path
    folder: Path
    """Receives the checkpoint and the best bundle."""
    start: Path | None = None
    """A bundle, or a released checkpoint, to start from."""


@dataclass(frozen=True)
class EpochReport:
    epoch: int
    """Counted from 1."""
    losses: dict[str, float]
    scores: dict[str, float]
    """Empty after an epoch that was not validated, which repeats the last objective."""
    objective: float
    best_epoch: int
    best_objective: float
    learning_rate: float
    training_seconds: float
    validation_seconds: float
    ended: float
    """Seconds since 1970. MLflow takes a metric with the same time for the same point."""


def is_complete(recipe: Recipe, reports: Sequence[EpochReport]) -> bool:
    """Whether the run has had its last epoch, or has run out of patience."""
    if len(reports) == recipe.train.last_epoch:
        return True
    if not (reports and recipe.train.patience):
        return False
    since_best = reports[reports[-1].best_epoch :]
    return sum(bool(report.scores) for report in since_best) >= recipe.train.patience


def bundle_folder(job_folder: Path, epoch: int | str) -> Path:
    return job_folder / f"model-epoch-{epoch}"


def clear_run(job_folder: Path, keep: Path | None) -> None:
    """Remove the checkpoint, the bundles but `keep`, and whatever a killed writer left."""
    patterns = (CHECKPOINT, bundle_folder(job_folder, "*").name, ".*.partial", *RAY_TRAIN_FILES)
    for name in storage.names(job_folder):
        if job_folder / name != keep and any(fnmatch(name, pattern) for pattern in patterns):
            storage.remove(job_folder / name)


_SAMPLE_VIDEOS, _SAMPLE_EVENTS = 3, 8


@dataclass(frozen=True)
class StepReport:
    step: int
    """Counted from 1, over all epochs."""
    values: dict[str, float]
    """These cover the steps since the last report."""
    ended: float


@dataclass(frozen=True)
class Samples:
    epoch: int
    text: str


class Monitor:
    """The loop calls it on every rank. This base class ignores every call."""

    def stepped(self, done: int, total: int, report: StepReport | None) -> None:
        """Called after each step. Every `train.log_every`th step has a report."""

    def validated(self, samples: Samples) -> None:
        pass


def sample_captions(
    predictions: Mapping[str, Sequence[Event]], references: Sequence[Mapping[str, Sequence[Event]]]
) -> str:
    """The same few videos every epoch, each beside its true events."""
    lines = []
    for video, predicted in islice(predictions.items(), _SAMPLE_VIDEOS):
        true = next((file[video] for file in references if video in file), ())
        for side, events in (("predicted", predicted), ("true", true)):
            lines.append(f"{video}, {side}: {len(events)} events")
            first = sorted(events, key=lambda event: event.start)[:_SAMPLE_EVENTS]
            lines += [f"  {e.start:7.1f} {e.end:7.1f}  {e.sentence}" for e in first]
        lines.append("")
    return "\n".join(lines)
