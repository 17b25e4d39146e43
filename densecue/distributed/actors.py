"""Spread files over a pool of Ray Data actors, each of which loads its models once."""

import logging
import math
import pickle
from collections.abc import Callable, Generator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import ray
import ray.data

from densecue.config.recipe import Resources
from densecue.distributed import pipelines
from densecue.distributed.cluster import ray_session
from densecue.distributed.failures import explained
from densecue.distributed.preflight import check_nodes
from densecue.distributed.resources import Allocation, allocate, live_nodes, wait_until_free

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_MOST_BLOCKS = 1000
_CPUS_PER_ACTOR = 4


def map_in_actors(
    make_worker: Callable[[], Callable[[Item], Outcome]],
    items: Sequence[Item],
    workers: int | None,
    shared: Path,
) -> Generator[Outcome, None, None]:
    """Each item's outcome as it comes, in any order. `shared` is a folder that actors need."""
    with ray_session():
        allocation = _plan(workers, len(items))
        check_nodes(shared, [], None)
        wait_until_free(allocation, Resources().start_timeout)
        logger.info("Ray Data runs %s", allocation)
        pipelines.configure(in_order=False)
        dataset = ray.data.from_items(
            [{"item": pickle.dumps(item)} for item in items],
            override_num_blocks=min(len(items), _MOST_BLOCKS),
        ).map(
            _Actor,
            fn_constructor_args=(make_worker, math.ceil(allocation.cpus)),
            compute=ray.data.ActorPoolStrategy(size=allocation.workers),
            num_cpus=allocation.cpus,
            num_gpus=allocation.gpus,
            # Ray Data would restart for ever an actor that a file crashes or runs out of memory.
            max_restarts=0,
        )
        with explained("a Ray Data actor", shared):
            yield from map(pipelines.outcome_of, dataset.iter_rows())


def _plan(workers: int | None, items: int) -> Allocation:
    """By default an actor for each GPU or, without any, for every few CPUs."""
    nodes = live_nodes()
    if workers is None:
        by_cpus = sum(max(1, int(node.cpus // _CPUS_PER_ACTOR)) for node in nodes if node.cpus)
        workers = int(sum(node.gpus for node in nodes)) or by_cpus
    return allocate(Resources(workers=max(1, min(workers, items))), nodes)


class _Actor:
    def __init__(self, make_worker: Callable[[], Callable[[Any], Any]], threads: int) -> None:
        self._make_worker, self._threads = make_worker, threads

    @cached_property
    def _worker(self) -> Callable[[Any], Any]:
        import torch

        torch.set_num_threads(self._threads)
        return self._make_worker()

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        return pipelines.as_row(lambda: self._worker(pickle.loads(row["item"])))
