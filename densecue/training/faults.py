"""Name the faults that libraries report each in their own way: a full disk, and no memory."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from densecue.errors import DensecueError, HaltError

_DISK_FULL = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "disk is full")
_NO_MEMORY = (
    *("MemoryError", "out of memory", "can't allocate memory"),
    # Ray's own monitor.
    "running low on memory",
)


def named_fault(error: BaseException, folder: Path) -> DensecueError | None:
    """Our error for `error`, which arose while writing under `folder`; None for other faults."""
    if isinstance(error, DensecueError):
        return error
    text = _with_causes(error)
    if any(sign in text for sign in _DISK_FULL):
        return HaltError(
            f"the disk that holds {folder} is full. Every finished epoch is safe: free some "
            "space, then repeat the command to continue."
        )
    if any(sign in text for sign in _NO_MEMORY):
        first_line = text.partition("\n")[0]
        return DensecueError(
            "out of memory. Raise train.accumulation, lower validation.batch_size or "
            f"search.max_concurrent, or use a smaller model. {first_line}"
        )
    return None


def _with_causes(error: BaseException | None) -> str:
    texts: list[str] = []
    while error is not None:
        texts.append(f"{type(error).__name__}: {error}")
        error = error.__cause__ or error.__context__
    return "\n".join(texts)


@contextmanager
def naming_faults(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if named := named_fault(error, folder):
            raise named from None
        raise
