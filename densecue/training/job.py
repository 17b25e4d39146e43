"""What the loop is given, and what it reports. Light enough for any process to import."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from densecue import storage
from densecue.config.recipe import Recipe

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
