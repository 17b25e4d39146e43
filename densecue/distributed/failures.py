"""Get our own errors back out of Ray's, and tell a lost process from a fault in the work."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ray.exceptions import OutOfDiskError, OutOfMemoryError, RayError, RayTaskError

from densecue.errors import CrashError, DensecueError, HaltError, TransientError
from densecue.training.faults import named_fault, out_of_memory, worker_fault


@contextmanager
def as_worker(folder: Path) -> Iterator[None]:
    """Name a fault in the process where it arose, which alone has its causes and traceback."""
    try:
        with explained("Ray", folder):
            yield
    except Exception as error:
        raise worker_fault(error, folder) from None


@contextmanager
def explained(doing: str, folder: Path) -> Iterator[None]:
    try:
        yield
    except RayError as error:
        raise our_error(error, doing, folder) from None


def our_error(
    error: Exception, doing: str, folder: Path, otherwise: type[DensecueError] = CrashError
) -> DensecueError:
    cause: BaseException = error
    while isinstance(cause, RayTaskError):
        cause = cause.cause
    if isinstance(cause, OutOfMemoryError):
        return out_of_memory(cause)
    if isinstance(cause, OutOfDiskError):
        return HaltError(
            "the disk that holds Ray's temporary files is full. Free some space, or move them "
            "with RAY_TMPDIR, then repeat the command to continue."
        )
    kind = TransientError if isinstance(cause, RayError) else otherwise
    return named_fault(cause, folder) or kind(f"{doing} failed: {error}")
