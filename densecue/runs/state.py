"""A job's stored state, and the folder that holds it.

MLflow's runs and Optuna's study follow from the state.
"""

import logging
import re
import socket
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import psutil
from pydantic import BaseModel, Field, ValidationError

from densecue import storage
from densecue.config.recipe import Recipe, as_stored
from densecue.config.settings import flatten
from densecue.errors import InputError, raise_problems
from densecue.families import parse_recipe
from densecue.files import read_versioned
from densecue.inference.bundle import Bundle
from densecue.runs.identity import (
    SUPPLIED,
    Request,
    default_name,
    differences,
    is_stored_setting,
    without_new_parts,
)
from densecue.training.job import Activity, EpochReport, bundle_folder, clear_run
from densecue.version import __version__

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
STATE = "state.json"
TOP = ""
"""The key of the job's own entry: the one run of `train`, or the parent of a search's trials."""
_MOST_ACTIVITIES = 10_000
# The `auto` rules for these counted other words in version 0.1.
_RESIZED = (
    *("prepare.max_words", "prepare.min_word_count", "prepare.concepts.count"),
    *("prepare.max_target_tokens", "prepare.max_speech_tokens", "model.decoding.max_tokens"),
)

Status = Literal["running", "finished", "pruned", "failed", "interrupted"]


class Driver(BaseModel):
    host: str
    pid: int
    started: float
    """Tells it from a later process with the same id."""

    @classmethod
    def this_process(cls) -> "Driver":
        process = psutil.Process()
        return cls(host=socket.gethostname(), pid=process.pid, started=process.create_time())

    @property
    def is_gone(self) -> bool:
        """False on another machine, where it cannot be known."""
        if self.host != socket.gethostname():
            return False
        try:
            process = psutil.Process(self.pid)
            # The clock may have been corrected since.
            is_other = abs(process.create_time() - self.started) > 5
            return is_other or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True


class Entry(BaseModel):
    """One MLflow run."""

    key: str
    """Also its folder within the job's, except for an earlier stage, which lies in the cache."""
    name: str
    kind: Literal["run", "search", "trial", "rerun", "refit", "stage"]
    settings: dict[str, Any]
    """The resolved recipe."""
    status: Status = "running"
    error: str | None = None
    reports: list[EpochReport] = Field(default_factory=list)
    started: float = Field(default_factory=time.time)
    ended: float | None = None
    number: int = 0
    """A trial's, and so that of its reruns and its refit."""
    origin: str = ""
    """How the trial was chosen."""
    sample: dict[str, Any] = Field(default_factory=dict)
    space: dict[str, Any] = Field(default_factory=dict)
    """A search's, as it was first given."""
    reporting: dict[str, float] | None = None
    """The kept model's scores on the reporting split."""
    second_try: Literal["due", "begun"] | None = None
    """A search trains a run that crashed once more, when nothing else is running."""
    is_tidy: bool = False
    has_bundle: bool = True
    standing: str | None = None
    """How far a running one is, in words."""

    @cached_property
    def recipe(self) -> Recipe:
        return parse_recipe(as_stored(self.settings), f"the state of {self.name}")

    def as_begun(self, today: Recipe) -> Recipe:
        """The stored recipe, with what may change between starts taken from today's."""
        changing = ["dataset", "resources", "allow"]
        changing += ["init_from", "init_settings"] if self.recipe.init_from else []
        return self.recipe.model_copy(update={name: getattr(today, name) for name in changing})

    @property
    def predictions(self) -> str:
        """The file of the kept model's events on the reporting split, within the job's folder."""
        return f"{self.key}/predictions.json".removeprefix("/")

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


class StoredState(BaseModel):
    format_version: int = FORMAT_VERSION
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    """Marks the job's runs and models in MLflow."""
    folder: str | None = None
    """Where the job last ran, which tells a copy from its original."""
    begun_by: str | None = None
    """densecue's version. The first release did not record it."""
    saved_by: str | None = None
    identity: dict[str, Any]
    given: list[str] | None = None
    """The settings that the user gave. Version 0.1 did not record them."""
    seconds: float = 0.0
    """Spent so far, over all starts."""
    entries: dict[str, Entry] = Field(default_factory=dict)
    driver: Driver | None = None
    saved: float | None = None
    """Seconds since 1970."""
    winner: int | None = None
    baseline: dict[str, Any] | None = None

    @property
    def is_from_another_release(self) -> bool:
        """Its defaults and shipped files may have been others, so its stored settings count."""
        return self.begun_by != __version__

    def conflicts(self, identity: dict[str, Any], given: list[str] | None) -> list[str]:
        """Why a command cannot continue this job."""
        if given is None or not self.is_from_another_release:
            return list(differences(self.identity, identity).values())
        found = differences(self.identity, without_new_parts(identity, self.identity, given))
        own = [*given, *(self.given or ())]
        return [line for name, line in found.items() if not is_stored_setting(name, own)]

    def interrupt(self) -> None:
        for entry in self.entries.values():
            if entry.status == "running":
                entry.end("interrupted")


class JobState:
    """A job's stored state, open in its folder."""

    def __init__(self, folder: Path, stored: StoredState, check_claim: Callable[[], None]) -> None:
        self.folder, self.stored, self._check_claim = folder, stored, check_claim
        self._origin = time.monotonic() - stored.seconds
        self.activities: deque[tuple[str, Activity]] = deque(maxlen=_MOST_ACTIVITIES)
        """By the keys of their entries, until MLflow has them. A long outage loses the oldest."""

    @classmethod
    @contextmanager
    def open(
        cls, folder: Path, identity: dict[str, Any], given: list[str] | None = None
    ) -> Iterator["JobState"]:
        """Start the job in `folder`, or continue it. No other process can until the block ends."""
        with storage.claim(folder) as check_claim:
            stored = _continued(folder, identity, given)
            stored = stored or StoredState(identity=identity, begun_by=__version__)
            stored.given = given if stored.given is None else stored.given
            stored.driver, stored.saved_by = Driver.this_process(), __version__
            # A driver that was killed could not say so.
            stored.interrupt()
            yield cls(folder, stored, check_claim)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._origin

    @property
    def entries(self) -> dict[str, Entry]:
        return self.stored.entries

    def save(self) -> None:
        self._check_claim()
        self.stored.seconds, self.stored.saved = self.seconds, time.time()
        storage.write(self.folder / STATE, self.stored.model_dump_json())

    def begin(self, entry: Entry) -> Entry:
        """Add an entry, or reopen the one that has its key."""
        entry = self.entries.setdefault(entry.key, entry)
        entry.reopen()
        self.save()
        return entry

    def interrupt(self) -> None:
        self.stored.interrupt()

    @property
    def trials(self) -> list[Entry]:
        """In order of their numbers."""
        return [entry for entry in self.entries.values() if entry.kind == "trial"]

    def bundle(self, entry: Entry) -> Path | None:
        if not (entry.best and entry.has_bundle):
            return None
        return bundle_folder(self.folder / entry.key, entry.best.epoch)

    def open_bundle(self, entry: Entry) -> Bundle:
        folder = self.bundle(entry)
        assert folder is not None
        return Bundle.open(storage.require(folder))

    def as_begun(self, recipe: Recipe) -> Recipe:
        """The recipe that the job trains, when a command resolves to this one today."""
        is_stored = self.stored.is_from_another_release
        return self.entries[TOP].as_begun(recipe) if is_stored else recipe


def read_state(folder: Path) -> StoredState | None:
    if not storage.fetch(path := folder / STATE):
        return None
    try:
        return StoredState.model_validate(read_versioned(path, "job state", FORMAT_VERSION))
    except ValidationError as error:
        raise InputError(f"{path} is damaged: {error}") from None


def _continued(
    folder: Path, identity: dict[str, Any], given: list[str] | None
) -> StoredState | None:
    if not (stored := read_state(folder)):
        if any(not name.startswith(".") for name in storage.names(folder)):
            raise InputError(f"{folder} holds other files, and no {STATE}. Choose another --name.")
        return None
    is_changed = stored.identity != identity or stored.is_from_another_release
    if is_changed and not any(entry.reports for entry in stored.entries.values()):
        # No epoch was finished, so a corrected command may have the name.
        for entry in stored.entries.values():
            clear_run(folder / entry.key, keep=None)
        return None
    remedy = "Repeat its settings, or choose another --name"
    if stored.is_from_another_release:
        remedy = f"Another release of densecue began it, and its results are kept. {remedy}"
    raise_problems(f"{folder} was started otherwise. {remedy}", stored.conflicts(identity, given))
    if stored.is_from_another_release:
        logger.info(
            "Another release of densecue began %s, which goes on with the settings that it "
            "stored. For today's, give another --name.",
            folder,
        )
    stored.identity |= {name: v for name, v in identity.items() if name.startswith(SUPPLIED)}
    return stored


def job_folder(output: Path, request: Request) -> Path:
    """The named folder, the one where the same command ran before, or else a new one."""
    if request.name:
        return output / request.name
    names, name = storage.names(output), default_name(request.stem, request.identity)
    if name in names and _is_old_model(read_state(output / name)):
        name = default_name(request.stem, request.identity | {"the release": __version__})
    if name in names:
        return output / name
    pattern = re.escape(request.stem) + "-[0-9a-f]{8}"
    others = (output / other for other in sorted(names) if re.fullmatch(pattern, other))
    return next((other for other in others if _is_same_command(other, request)), output / name)


def _is_old_model(stored: StoredState | None) -> bool:
    """Whether another release finished this run. After an upgrade, `train` trains a new one."""
    if not stored or not (top := stored.entries.get(TOP)):
        return False
    return (top.kind, top.status) == ("run", "finished") and stored.saved_by != __version__


def _is_same_command(folder: Path, request: Request) -> bool:
    """Whether the job has another default name only because another release began it."""
    try:
        stored = read_state(folder)
    except InputError:
        return False  # Another job's damage must not stop this one.
    if not stored or not stored.is_from_another_release or TOP not in stored.entries:
        return False
    if _is_old_model(stored) or stored.conflicts(request.identity, request.given):
        return False
    if stored.given is not None:
        return True
    # Version 0.1 did not record the user's settings, so any that differs may have been one of them.
    # Only those that this release has added, holds fixed, or sizes or defaults otherwise are not.
    top = stored.entries[TOP]
    known = flatten(top.settings).keys() - top.recipe.FIRST_DEFAULTS.keys()
    asked = without_new_parts(request.identity, stored.identity, request.given or ())
    found = differences(stored.identity, asked)
    held = tuple(f"search.parameters.{setting}." for setting in request.given or ())
    for name, line in found.items():
        setting = name.rpartition("'s ")[2]
        is_new = name not in stored.identity and setting not in known and "search." not in name
        if not (is_new or setting.startswith(held) or setting in _RESIZED):
            logger.info(
                "%s stored too little to tell whether it is this job: %s. "
                "Its results are kept, and --name %s continues it with its own settings.",
                *(folder, line, folder.name),
            )
            return False
    return True
