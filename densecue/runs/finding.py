"""Find a job by its name, with its summary and its best model, even while it runs."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from densecue import storage
from densecue.errors import DensecueError, InputError, suggest
from densecue.runs.standing import current_state, interim_summary
from densecue.runs.state import STATE, TOP, StoredState
from densecue.runs.summary_file import SUMMARY, Summary, read_summary
from densecue.training.damage import bundle_damage

PAGE = "report.html"
_TRIES = 5


def summary_and_state(folder: Path) -> tuple[Summary, StoredState | None]:
    stored = current_state(folder)
    top = stored and stored.entries.get(TOP)
    has_summary = storage.fetch(folder / SUMMARY)
    # A search that is given more trials still has the summary of its earlier end.
    if stored and (not has_summary or (top and top.status != "finished")):
        return interim_summary(folder, stored), stored
    return read_summary(folder), stored


@contextmanager
def model_of(folder: Path) -> Iterator[tuple[Summary, StoredState | None, Path]]:
    """A running job deletes its best bundle when it has a better one, so that one is copied."""
    for _ in range(_TRIES):
        summary, stored = summary_and_state(folder)
        if not summary.is_interim:
            yield summary, stored, summary.bundle_in(folder)
            return
        with tempfile.TemporaryDirectory() as scratch:
            try:
                source = summary.bundle_in(folder)
                copy = shutil.copytree(source, Path(scratch, "bundle"))
            except (InputError, OSError):
                copy = None
            if copy and not bundle_damage(copy):
                yield summary, stored, copy
                return
        time.sleep(1)
    raise DensecueError(f"{folder.name} replaces its best model too quickly. Try again later.")


def find_job(name: str, output: Path) -> Path:
    """The run's folder. A name in the output folder goes before a path."""
    path = storage.local_path(name)
    folders = [output / path, path, *([path.parent] if path.name in (SUMMARY, PAGE) else [])]
    for candidate in folders:
        if storage.fetch(candidate / SUMMARY) or storage.fetch(candidate / STATE):
            return candidate.resolve()
    folder = next(filter(os.path.isdir, folders), None)
    files = (file for name in (SUMMARY, STATE) for file in (folder or output).glob(f"*/{name}"))
    runs = sorted({file.parent.name for file in files})
    if folder and runs:
        raise InputError(f"{folder} is a folder of runs. Name one: {', '.join(runs)}.")
    if folder:
        raise InputError(f"{folder} has no {SUMMARY}, so it is not a run or a search")
    hint = suggest(name, runs) if runs else "Name the folder of your runs with --output."
    raise InputError(f"{name} is neither a folder nor a run in {output}. {hint}")
