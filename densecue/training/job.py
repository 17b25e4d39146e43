"""What one run is given, what it reports, and what it leaves in its folder. It needs no torch."""

import fnmatch
import json
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from safetensors import SafetensorError, safe_open

from densecue import storage
from densecue.config.recipe import Recipe
from densecue.errors import InputError
from densecue.files import fingerprint_path, read_json

logger = logging.getLogger(__name__)

CHECKPOINT = "checkpoint.pt"
PART_CHECKPOINT = "checkpoint-part.pt"
"""Of a long epoch that is not finished."""
RAY_TRAIN_FILES = ("checkpoint_manager_snapshot.json", ".validate_storage_marker")
"""What Ray Train writes in a run's folder. No later start reads them."""
_FINISHED = "finished.json"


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
    new_sentences: float | None = None
    """The share of validation's predicted captions that no training video has."""


def is_complete(recipe: Recipe, reports: Sequence[EpochReport]) -> bool:
    """Whether the run has had its last epoch, or has run out of patience."""
    if len(reports) == recipe.train.last_epoch:
        return True
    if not (reports and recipe.train.patience):
        return False
    since_best = reports[reports[-1].best_epoch :]
    return sum(bool(report.scores) for report in since_best) >= recipe.train.patience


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


@dataclass(frozen=True)
class Note:
    text: str
    is_progress: bool = False
    """Other notes are facts, which a search shows only once."""


@dataclass(frozen=True)
class Activity:
    """How far a run is within a phase, and what it has seen since it last said so.

    Unlike an epoch's report, it decides nothing, and is not kept in the job's state.
    """

    done: int
    total: int
    unit: str
    steps: list[StepReport] = field(default_factory=list)
    samples: list[Samples] = field(default_factory=list)
    system: dict[str, float] = field(default_factory=dict)
    """Of rank 0's machine."""


@dataclass(frozen=True)
class StageStarted:
    """Until `StageEnded`, reports are those of an earlier recipe that `init_from` needs."""

    number: int
    key: str
    recipe: Recipe


@dataclass(frozen=True)
class StageEnded:
    pass


Message = Note | Activity | StageStarted | StageEnded | EpochReport
"""What a running trial tells the driver."""
Tell = Callable[[Message], None]


def bundle_folder(job_folder: Path, epoch: int | str) -> Path:
    return job_folder / f"model-epoch-{epoch}"


def fetch_bundles(job_folder: Path) -> list[Path]:
    """Bring a run's bundles to this node. A kill may have left two."""
    names = fnmatch.filter(storage.names(job_folder), bundle_folder(job_folder, "*").name)
    return [job_folder / name for name in names if storage.fetch(job_folder / name)]


def clear_run(job_folder: Path, keep: Path | None) -> None:
    """Remove the checkpoints, the bundles but `keep`, and whatever a killed writer left."""
    bundles = bundle_folder(job_folder, "*").name
    patterns = (CHECKPOINT, PART_CHECKPOINT, bundles, ".*.partial", *RAY_TRAIN_FILES)
    for name in storage.names(job_folder):
        if job_folder / name != keep and any(fnmatch.fnmatch(name, each) for each in patterns):
            storage.remove(job_folder / name)


def bundle_damage(folder: Path) -> str | None:
    """Only its assets have checksums, from the cache. The oldest bundles have none at all."""
    assets = folder / "assets"
    try:
        for file in (folder / "bundle.json", *folder.rglob("*.json")):
            json.loads(file.read_bytes())
        for file in (folder / "model.safetensors", *assets.glob("*.safetensors")):
            safe_open(file, "numpy")
    except (OSError, ValueError, SafetensorError):
        return f"{file.relative_to(folder)} cannot be read"
    return storage.find_damage(assets) if (assets / storage.CHECKSUMS).exists() else None


def record_stage(bundle: Path) -> None:
    """Mark an earlier stage as done, so that other trials start from this bundle."""
    record = {"bundle": bundle.name, "checksum": fingerprint_path(storage.require(bundle))}
    storage.write(bundle.parent / _FINISHED, json.dumps(record))


def finished_stage(folder: Path) -> Path | None:
    """The bundle of a cached stage. A damaged one is removed, to be trained again."""
    if not storage.fetch(folder / _FINISHED):
        return None
    with suppress(KeyError, TypeError, InputError):
        record = read_json(folder / _FINISHED)
        bundle: Path = folder / record["bundle"]
        if storage.fetch(bundle) and fingerprint_path(bundle) == record["checksum"]:
            return bundle
    logger.warning("%s is damaged, and is trained again", folder)
    storage.remove(folder / _FINISHED)
    clear_run(folder, keep=None)
    return None
