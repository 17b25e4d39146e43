"""Run a function as a Ray task or in Ray Data actors, and recover our errors from Ray's."""

import logging
import math
import pickle
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import ray
import ray.data
from ray.exceptions import OutOfDiskError, OutOfMemoryError, RayError, RayTaskError

from densecue import storage
from densecue.config.recipe import Resources
from densecue.distributed.cluster import configure_ray_data, in_embedded_worker
from densecue.distributed.resources import (
    Allocation,
    Node,
    allocate,
    check_nodes,
    live_nodes,
    wait_until_free,
)
from densecue.errors import CrashError, DensecueError, HaltError, TransientError
from densecue.training.faults import named_fault, out_of_memory, worker_fault

logger = logging.getLogger(__name__)

RETRIES = 2
"""Of a task whose process is lost. Ray would retry for ever one that runs out of memory."""
_MOST_BLOCKS = 1000
_CPUS_PER_ACTOR = 4

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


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


def run_task(
    function: Callable[[], Outcome],
    allocation: Allocation,
    output: Path,
    with_gpu: bool,
    needs: Sequence[Path] = (),
) -> Outcome:
    """`needs` are the folders under `output` that are first brought to the task's node."""
    gpus = allocation.gpus if with_gpu else 0
    # A process that lived on would keep its first GPU, and that GPU's memory. 0 means no limit.
    task: Any = ray.remote(max_calls=1 if gpus else 0)(_call)
    task = task.options(
        num_cpus=allocation.cpus,
        num_gpus=gpus,
        label_selector=allocation.labels,
        max_retries=RETRIES,
        # Not the placement group of the trial that asks, which holds no CPU.
        scheduling_strategy="DEFAULT",
    )
    with explained("a Ray task", output):
        result: Outcome = ray.get(task.remote(function, output, needs))
    return result


def _call(function: Callable[[], Outcome], output: Path, needs: Sequence[Path]) -> Outcome:
    with as_worker(output):
        for folder in needs:
            storage.require(folder)
        return function()


def warm_up_scoring() -> None:
    """Have a process import torch beside the training, for `run_task` to score in at the end."""
    task: Any = ray.remote(num_cpus=0, max_retries=0)(_import_captioner)
    task.remote()


def _import_captioner() -> None:
    # Only the embedded Ray keeps an idle process for more than a second.
    if in_embedded_worker():
        import densecue.inference.captioner  # noqa: F401


def map_in_actors(
    make_worker: Callable[[], Callable[[Item], Outcome]],
    items: Sequence[Item],
    workers: int | None,
    shared: Path,
    use_gpus: bool,
) -> Generator[Outcome, None, None]:
    """Each item's outcome as it comes, in any order. `shared` is a folder that actors need."""
    on_cpus = Resources(gpus_per_worker=0)
    timeout = on_cpus.start_timeout
    was_asleep = not any(node.cpus for node in live_nodes(on_cpus))
    if was_asleep:
        # Ray does not tell what its autoscaler can add, so one node is asked for and looked at.
        logger.info("No Ray node has a CPU to give. Waiting for an autoscaler to add one.")
        wait_until_free(Allocation(workers=1, cpus=1, gpus=0, concurrent_runs=1), timeout)
    nodes = live_nodes(None if use_gpus else on_cpus)
    allocation = plan_actors(workers, len(items), nodes, use_gpus, can_grow=was_asleep)
    wait_until_free(allocation, timeout)
    check_nodes(shared, [], None)
    logger.info("Ray Data runs %s", allocation)
    make = partial(_with_threads, make_worker, math.ceil(allocation.cpus))
    yield from map_in_pool(make, items, allocation, shared, in_order=False)


def _with_threads(make_worker: Callable[[], Outcome], threads: int) -> Outcome:
    import torch

    torch.set_num_threads(threads)
    return make_worker()


def map_in_pool(
    make_worker: Callable[[], Callable[[Item], Outcome]],
    items: Sequence[Item],
    pool: Allocation,
    shared: Path,
    in_order: bool,
    needs: Sequence[Path] = (),
) -> Generator[Outcome, None, None]:
    """An actor for each of the pool's workers. They read and write any large files themselves."""
    configure_ray_data(in_order)
    dataset = ray.data.from_items(
        [{"item": pickle.dumps(item)} for item in items],
        override_num_blocks=min(len(items), _MOST_BLOCKS),
    ).map_batches(
        _Actor,
        fn_constructor_args=(partial(_call, make_worker, shared, needs), shared),
        batch_size=1,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=pool.workers),
        num_cpus=pool.cpus,
        num_gpus=pool.gpus,
        label_selector=pool.labels,
        # Ray leaves the GPUs in sight of an actor that has none, and a model would choose one.
        runtime_env={"env_vars": {} if pool.gpus else {"CUDA_VISIBLE_DEVICES": ""}},
        # Ray Data would restart for ever an actor that a file crashes or runs out of memory.
        max_restarts=0,
    )
    with explained("a Ray Data actor", shared):
        yield from (pickle.loads(row["outcome"]) for row in dataset.iter_rows())


def plan_actors(
    workers: int | None, items: int, nodes: Sequence[Node], use_gpus: bool, can_grow: bool
) -> Allocation:
    """By default an actor for each GPU or, without any, for every few CPUs."""
    by_cpus = sum(max(1, int(node.cpus // _CPUS_PER_ACTOR)) for node in nodes if node.cpus)
    usual = (int(sum(node.gpus for node in nodes)) if use_gpus else 0) or by_cpus
    wanted = max(1, min(workers or usual, items))
    present = min(wanted, usual) if can_grow else wanted
    request = Resources(workers=present, gpus_per_worker=None if use_gpus else 0)
    return replace(allocate(request, nodes), workers=wanted)


class _Actor:
    def __init__(self, make_worker: Callable[[], Callable[[Any], Any]], shared: Path) -> None:
        self._make_worker, self._shared = make_worker, shared

    @cached_property
    def _worker(self) -> Callable[[Any], Any]:
        """Not made in the constructor, whose errors Ray reports as a dead actor."""
        return self._make_worker()

    def __call__(self, batch: pa.Table) -> pa.Table:
        with as_worker(self._shared):
            outcomes = [self._worker(pickle.loads(item)) for item in batch["item"].to_pylist()]
        return pa.table({"outcome": [pickle.dumps(outcome) for outcome in outcomes]})
