"""Keep a copied job from writing to the MLflow runs of its original."""

import os
import uuid
from contextlib import suppress
from pathlib import Path

from densecue import storage
from densecue.errors import InputError
from densecue.report.summary_file import SUMMARY, read_summary
from densecue.runs.ledger import STATE, Ledger
from densecue.tracking.location import Location


def shares_runs(folder: Path, began_at: str, location: Location) -> bool:
    """Whether the job in `folder` is a copy of one at `began_at` that uses the same store."""
    original = storage.local_path(began_at)
    if location.is_in_output and original.parent != location.output:
        return False
    if os.path.realpath(original) == os.path.realpath(folder):
        return False
    # Whoever holds the copy may have no keys to the original's bucket.
    return storage.is_remote(original) or os.path.exists(original / STATE)


def part_from_original(ledger: Ledger, location: Location) -> None:
    """A copy gets runs of its own. A job that was moved keeps those that it had."""
    state = ledger.state
    # Older releases noted the folder only in the summary.
    if state.folder is None and storage.fetch(ledger.folder / SUMMARY):
        with suppress(InputError):
            state.folder = read_summary(ledger.folder).folder
    if state.folder and shares_runs(ledger.folder, state.folder, location):
        state.id = uuid.uuid4().hex
    state.folder = storage.address(ledger.folder)
