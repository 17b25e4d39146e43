"""Get our own errors back out of Ray's, and tell a lost process from a fault in the work."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ray.exceptions import RayError, RayTaskError

from densecue.errors import CrashError, DensecueError, TransientError
from densecue.training.faults import named_fault, worker_fault


@contextmanager
def as_worker(folder: Path) -> Iterator[None]:
    """Name a fault in the process where it arose, which alone has its causes and traceback."""
    try:
        yield
    except Exception as error:
        raise worker_fault(error, folder) from None


@contextmanager
def explained(doing: str, folder: Path) -> Iterator[None]:
    try:
        yield
    except RayError as error:
        raise our_error(error, doing, folder) from None


def our_error(error: Exception, doing: str, folder: Path) -> DensecueError:
    cause: BaseException = error
    while isinstance(cause, RayTaskError):
        cause = cause.cause
    if named := named_fault(cause if isinstance(cause, DensecueError) else error, folder):
        return named
    is_lost = isinstance(cause, RayError)
    return (TransientError if is_lost else CrashError)(f"{doing} failed: {error}")
