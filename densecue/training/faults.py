"""Name the faults that libraries report each in their own way: of disks, memory and peers."""

import errno
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from densecue.errors import (
    CrashError,
    DamageError,
    DensecueError,
    HaltError,
    InputError,
    TransientError,
)

_DISK_FULL = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "disk is full")
_FILE_SYSTEM = tuple(
    os.strerror(code)
    for code in (
        *(errno.EACCES, errno.EROFS, errno.EIO, errno.ESTALE),
        *(errno.ENOENT, errno.EMFILE, errno.ENFILE),
    )
)
_MAY_PASS = (
    # PyTorch reports a peer that is gone as a plain RuntimeError, from its transport.
    *("gloo/transport", "NCCL", "by peer", "DistNetworkError", "DistStoreError"),
    *("ConnectionError", "ConnectionRefusedError", "BrokenPipeError", "TimeoutError"),
    # Ray's, for a process or an object that was lost.
    *("DiedError", "ActorUnavailableError", "WorkerCrashedError", "ObjectLostError"),
    # A GPU's own faults.
    *("ECC error", "busy or unavailable", "unspecified launch failure"),
)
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
    for line in text.splitlines():
        if any(sign in line for sign in _FILE_SYSTEM):
            return HaltError(
                f"a file could not be used: {line.strip()}. Every finished epoch is safe: mend "
                "the cause, then repeat the command to continue."
            )
    return None


def worker_fault(error: BaseException, folder: Path) -> DensecueError:
    """Our error for whatever a worker raised. Only a `TransientError` is worth a restart."""
    if named := named_fault(error, folder):
        return named
    may_pass = any(sign in _with_causes(error) for sign in _MAY_PASS)
    summary = f"a worker failed with {type(error).__name__}: {error}"
    trace = "".join(traceback.format_exception(error))
    return (TransientError if may_pass else CrashError)(f"{summary}\n{trace}")


def trial_fault(error: BaseException, folder: Path) -> DensecueError:
    """Our error for whatever ended a trial. Only a `HaltError` does not count against it."""
    if isinstance(error, InputError) and any(sign in str(error) for sign in _FILE_SYSTEM):
        return DamageError(str(error))
    trace = "".join(traceback.format_exception(error))
    return named_fault(error, folder) or CrashError(f"{error!r}\n{trace}")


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
