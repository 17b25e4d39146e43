"""Remove the checkpoints and bundles that nothing can need any more."""

from collections.abc import Collection

from densecue.runs.state import Entry, JobState
from densecue.training.job import clear_run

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
