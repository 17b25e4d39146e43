"""The stored state of a run or a search. All else, MLflow and Optuna included, follows from it."""

import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from densecue import __version__, storage
from densecue.config.recipe import Recipe
from densecue.errors import InputError
from densecue.families import parse_recipe
from densecue.files import read_versioned
from densecue.runs.driver import Driver
from densecue.runs.identity import require_same
from densecue.runs.messages import Activity
from densecue.training.job import EpochReport, bundle_folder, clear_run

FORMAT_VERSION = 1
STATE = "state.json"
TOP = ""
"""The key of the job's own entry: the one run of `train`, or the parent of a search's trials."""
_MOST_ACTIVITIES = 10_000

Status = Literal["running", "finished", "pruned", "failed", "interrupted"]


class Entry(BaseModel):
    """One MLflow run."""

    key: str
    """Also its folder within the job's, except for an earlier stage, which lies in the cache."""
    name: str
    kind: Literal["run", "search", "trial", "rerun", "stage"]
    settings: dict[str, Any]
    """The resolved recipe."""
    status: Status = "running"
    error: str | None = None
    reports: list[EpochReport] = Field(default_factory=list)
    started: float = Field(default_factory=time.time)
    ended: float | None = None
    number: int = 0
    """A trial's, and so that of its reruns."""
    origin: str = ""
    """How the trial was chosen."""
    sample: dict[str, Any] = Field(default_factory=dict)
    space: dict[str, Any] = Field(default_factory=dict)
    """A search's, as it was first given."""
    reporting: dict[str, float] | None = None
    """The kept model's scores on the reporting split."""
    is_tidy: bool = False
    has_bundle: bool = True
    standing: str | None = None
    """How far a running one is, in words."""

    @property
    def recipe(self) -> Recipe:
        return parse_recipe(self.settings, f"the state of {self.name}")

    @property
    def is_over(self) -> bool:
        return self.status in ("finished", "pruned", "failed")

    @property
    def best(self) -> EpochReport | None:
        return self.reports[self.reports[-1].best_epoch - 1] if self.reports else None

    @property
    def objective(self) -> float:
        return self.reports[-1].best_objective

    def end(self, status: Status, error: str | None = None) -> None:
        self.error, self.ended, self.status = error, time.time(), status
        self.standing = None

    def reopen(self) -> None:
        self.status, self.error, self.ended = "running", None, None


class State(BaseModel):
    format_version: int = FORMAT_VERSION
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    """Marks the job's runs and models in MLflow."""
    folder: str | None = None
    """Where the job last ran, which tells a copy from its original."""
    begun_by: str | None = None
    """densecue's version. The first release did not record it."""
    identity: dict[str, Any]
    seconds: float = 0.0
    """Spent so far, over all starts."""
    entries: dict[str, Entry] = Field(default_factory=dict)
    driver: Driver | None = None
    saved: float | None = None
    """Seconds since 1970."""
    winner: int | None = None
    baseline: dict[str, Any] | None = None

    def interrupt(self) -> None:
        for entry in self.entries.values():
            if entry.status == "running":
                entry.end("interrupted")


class Ledger:
    def __init__(self, folder: Path, state: State, check_claim: Callable[[], None]) -> None:
        self.folder, self.state, self._check_claim = folder, state, check_claim
        self._origin = time.monotonic() - state.seconds
        self.activities: deque[tuple[str, Activity]] = deque(maxlen=_MOST_ACTIVITIES)
        """By the keys of their entries, until MLflow has them. A long outage loses the oldest."""

    @classmethod
    @contextmanager
    def open(cls, folder: Path, identity: dict[str, Any]) -> Iterator["Ledger"]:
        """Start the job in `folder`, or continue it. No other process can until the block ends."""
        with storage.claim(folder) as check_claim:
            ledger = cls(
                folder,
                _read(folder, identity) or State(identity=identity, begun_by=__version__),
                check_claim,
            )
            ledger.state.driver = Driver.this_process()
            # A driver that was killed could not say so.
            ledger.interrupt()
            yield ledger

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._origin

    def save(self) -> None:
        self._check_claim()
        self.state.seconds, self.state.saved = self.seconds, time.time()
        storage.write(self.folder / STATE, self.state.model_dump_json())

    def begin(self, entry: Entry) -> Entry:
        """Add an entry, or reopen the one that has its key."""
        entry = self.state.entries.setdefault(entry.key, entry)
        entry.reopen()
        self.save()
        return entry

    def interrupt(self) -> None:
        self.state.interrupt()

    @property
    def trials(self) -> list[Entry]:
        """In order of their numbers."""
        return [entry for entry in self.state.entries.values() if entry.kind == "trial"]

    def bundle(self, entry: Entry) -> Path | None:
        if not (entry.best and entry.has_bundle):
            return None
        return bundle_folder(self.folder / entry.key, entry.best.epoch)


def read_state(path: Path) -> State:
    try:
        return State.model_validate(read_versioned(path, "job state", FORMAT_VERSION))
    except ValidationError as error:
        raise InputError(f"{storage.address(path)} is damaged: {error}") from None


def _read(folder: Path, identity: dict[str, Any]) -> State | None:
    path = folder / STATE
    if not storage.fetch(path):
        if any(not name.startswith(".") for name in storage.names(folder)):
            raise InputError(
                f"{storage.address(folder)} holds other files, and no {STATE}. "
                "Choose another --name."
            )
        return None
    state = read_state(path)
    if state.identity != identity and not any(e.reports for e in state.entries.values()):
        # No epoch was finished, so a corrected command may have the name.
        for entry in state.entries.values():
            clear_run(folder / entry.key, keep=None)
        return None
    require_same(state.identity, identity, storage.address(folder))
    state.identity = identity
    return state
