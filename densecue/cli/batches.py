"""Work through many files, here or in Ray Data actors, and show how far it is."""

import argparse
import logging
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Generic, TypeVar

from densecue import progress
from densecue.errors import InputError

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

FEW_VIDEOS = 8
"""Up to this many take less time than Ray does to start."""


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workers",
        type=int,
        metavar="N",
        help="Ray Data actors, or 0 for no Ray (default: none for a few files, else what fits)",
    )


def add_windows(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-windows",
        dest="windows",
        action="store_false",
        help="see each video whole, even one far longer than the training ones",
    )


def chosen_workers(args: argparse.Namespace, is_few: bool) -> int | None:
    """0 for this process, and None for as many actors as fit."""
    if args.workers is None:
        return 0 if is_few else None
    if args.workers < 0:
        raise InputError(f"--workers {args.workers} must be 0 or more")
    return int(args.workers)


def work_through(
    make_worker: Callable[[], Callable[[Item], Outcome]],
    items: Sequence[Item],
    workers: int | None,
    shared: Path,
    use_gpus: bool = True,
) -> Iterator[Outcome]:
    if workers == 0:
        worker = make_worker()
        outcomes: Generator[Outcome, None, None] = (worker(item) for item in items)
    else:
        outcomes = _in_actors(make_worker, items, workers, shared, use_gpus)
    # Closed at once on an error, so that Ray stops.
    with closing(outcomes):
        # Timed from the first, which also paid for loading the models.
        for done, outcome in enumerate(outcomes, 1):
            progress.advance("videos", done, len(items), "done")
            if done == len(items) > 1:
                logger.info("  %d of %d", done, done)
            yield outcome


class _Recorded(Generic[Item, Outcome]):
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


def _in_actors(
    make_worker: Callable[[], Callable[[Item], Outcome]],
    items: Sequence[Item],
    workers: int | None,
    shared: Path,
    use_gpus: bool,
) -> Generator[Outcome, None, None]:
    from densecue.distributed.cluster import ray_session

    with ray_session():
        from densecue.distributed.actors import map_in_actors

        recorded = map_in_actors(partial(_Recorded, make_worker), items, workers, shared, use_gpus)
        with closing(recorded):
            for outcome, warnings in recorded:
                for warning in warnings:
                    logger.warning("%s", warning)
                yield outcome
