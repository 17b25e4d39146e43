"""Get our own errors back out of Ray's."""

from collections.abc import Iterator
from contextlib import contextmanager

from ray.exceptions import RayError

from densecue.errors import DensecueError


@contextmanager
def explained(doing: str) -> Iterator[None]:
    try:
        yield
    except RayError as error:
        cause = getattr(error, "cause", None)
        if isinstance(cause, DensecueError):
            raise cause from None
        raise DensecueError(f"{doing} failed: {error}") from None
