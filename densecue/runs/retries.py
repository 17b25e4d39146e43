"""Which runs are trained again from their start, and when failures stop a search."""

import fnmatch
import logging
import re
from collections.abc import Sequence

from densecue import storage
from densecue.errors import CrashError, DensecueError, HaltError
from densecue.runs.ledger import Entry, Ledger
from densecue.training.job import bundle_damage, bundle_folder, clear_run

logger = logging.getLogger(__name__)

_FAILURES_ALIKE = 3


def reopen_failed(ledger: Ledger) -> None:
    for entry in ledger.state.entries.values():
        if entry.kind in ("trial", "rerun") and entry.status == "failed":
            logger.info("%s: failed before, and is tried again", entry.name)
            _start_over(ledger, entry)


def reopen_damaged(ledger: Ledger) -> None:
    """Older releases' bundles share their assets' bytes with the cache, and so its damage."""
    for entry in ledger.state.entries.values():
        if entry.kind in ("search", "stage") or not entry.has_bundle:
            continue
        folder = ledger.folder / entry.key
        names = fnmatch.filter(storage.names(folder), bundle_folder(folder, "*").name)
        found = (bundle_damage(folder / name) for name in names if storage.fetch(folder / name))
        if damage := next(filter(None, found), None):
            logger.warning(
                "%s: its model is damaged (%s), and is trained again", entry.name, damage
            )
            _start_over(ledger, entry)


def _start_over(ledger: Ledger, entry: Entry) -> None:
    entry.end("interrupted")
    entry.reports, entry.reporting = [], None
    entry.has_bundle, entry.is_tidy = True, False
    # The state goes first, so that it never names what is gone.
    ledger.save()
    clear_run(ledger.folder / entry.key, keep=None)


def halt_if_failing_alike(ledger: Ledger, outcomes: Sequence[DensecueError | None]) -> None:
    """`outcomes` has the error, or None, of each run that has ended since the command began.

    Once a trial has had a score, only crashes count: a space may hold values that diverge.
    """
    if any(trial.status in ("finished", "pruned") for trial in ledger.trials):
        errors = [str(e) for e in outcomes[-_FAILURES_ALIKE:] if isinstance(e, CrashError)]
    else:
        errors = [str(trial.error) for trial in ledger.trials if trial.status == "failed"]
    causes = {re.sub(r"\d+", "", error.partition("\n")[0]) for error in errors}
    if len(errors) >= _FAILURES_ALIKE and len(causes) == 1:
        raise HaltError(
            f"{len(errors)} trials in a row failed alike, so the search stops. Mend the cause and "
            f"repeat the command with --retry-failed, or repeat it as it is to go on.\n{errors[-1]}"
        )


def warn_of_failures(ledger: Ledger) -> None:
    runs = (entry for entry in ledger.state.entries.values() if entry.kind in ("trial", "rerun"))
    if failed := [entry.name for entry in runs if entry.status == "failed"]:
        logger.warning(
            "Warning: the winner is chosen without %s, which failed. To try again, repeat the "
            "command with --retry-failed.",
            ", ".join(failed),
        )
