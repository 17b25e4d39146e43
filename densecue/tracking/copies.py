"""Keep a copied job from writing to the MLflow runs of its original."""

import os
import uuid
from pathlib import Path

from densecue import storage
from densecue.runs.state import STATE, JobState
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


def part_from_original(state: JobState, location: Location) -> None:
    """A copy gets runs of its own. A job that was moved keeps those that it had."""
    stored = state.stored
    if stored.folder and shares_runs(state.folder, stored.folder, location):
        stored.id = uuid.uuid4().hex
    stored.folder = storage.address(state.folder)
