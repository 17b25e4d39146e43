"""Work through many files, here or in Ray Data actors, and show how far it is."""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Generic, TypeVar

from densecue import progress
from densecue.distributed.cluster import ray_session
from densecue.errors import InputError

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

FEW_VIDEOS = 8
"""Up to this many take less time than Ray does to start."""


def chosen_workers(workers: int | None, is_few: bool) -> int | None:
    """0 for this process, and None for as many actors as fit."""
    if workers is not None and workers < 0:
        raise InputError(f"--workers {workers} must be 0 or more")
    return 0 if workers is None and is_few else workers


def work_through(
    make_worker: Callable[[], Callable[[Item], Outcome]],
    items: Sequence[Item],
    workers: int | None,
    shared: Path,
    use_gpus: bool = True,
) -> Iterator[Outcome]:
    """Each item's outcome. `shared` is a folder that every actor must see."""
    with ExitStack() as stack:
        results: Iterator[tuple[Outcome, list[str]]]
        if workers == 0:
            results = ((outcome, []) for outcome in map(make_worker(), items))
        else:
            stack.enter_context(ray_session())
            from densecue.distributed.tasks import map_in_actors

            make = partial(_WithWarnings, make_worker)
            results = stack.enter_context(
                closing(map_in_actors(make, items, workers, shared, use_gpus))
            )
        # The pace is timed from the first result, which also paid for loading the models.
        for done, (outcome, warnings) in enumerate(results, 1):
            for warning in warnings:
                logger.warning("%s", warning)
            progress.advance("videos", done, len(items), "done")
            if done == len(items) > 1:
                logger.info("  %d of %d", done, done)
            yield outcome


class _WithWarnings(Generic[Item, Outcome]):
    """A worker that returns its warnings too, since nobody reads an actor's log."""

    def __init__(self, make_worker: Callable[[], Callable[[Item], Outcome]]) -> None:
        self._worker, self._records = make_worker(), BufferingHandler(sys.maxsize)
        self._records.setLevel(logging.WARNING)
        own = logging.getLogger("densecue")
        own.handlers, own.propagate = [self._records], False

    def __call__(self, item: Item) -> tuple[Outcome, list[str]]:
        self._records.flush()
        outcome = self._worker(item)
        return outcome, [record.getMessage() for record in self._records.buffer]
