"""Get our own errors back out of Ray's, and tell a lost process from a fault in the work."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ray.exceptions import RayError, RayTaskError

from densecue.errors import CrashError, DensecueError, TransientError
from densecue.training.faults import named_fault


@contextmanager
def explained(doing: str, folder: Path) -> Iterator[None]:
    try:
        yield
    except RayError as error:
        cause = getattr(error, "cause", None)
        if named := named_fault(cause if isinstance(cause, DensecueError) else error, folder):
            raise named from None
        is_lost = not isinstance(error, RayTaskError) or isinstance(cause, RayError)
        raise (TransientError if is_lost else CrashError)(f"{doing} failed: {error}") from None
