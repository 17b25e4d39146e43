"""Imports are most of what a trial waits for: each of its Ray processes makes them anew."""

import gc
import importlib
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collection(lasting: bool = True) -> Iterator[None]:
    """Looking for garbage takes a third of a large import's time, and finds next to none.

    With `lasting`, what exists at the end is never looked at again.
    """
    gc.disable()
    try:
        yield
    finally:
        if lasting:
            gc.freeze()
        gc.enable()


def import_rays_libraries() -> None:
    """The embedded Ray calls this in each new process."""
    with without_collection():
        importlib.import_module("ray.data")
        importlib.import_module("ray.train")
