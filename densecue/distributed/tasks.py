"""Run one function within a run's share of the cluster."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import ray

from densecue import storage
from densecue.distributed.failures import as_worker, explained
from densecue.distributed.resources import Allocation

_Result = TypeVar("_Result")

RETRIES = 2
"""Of a task whose process is lost. Ray would retry for ever one that runs out of memory."""


def run_task(
    function: Callable[[], _Result],
    allocation: Allocation,
    output: Path,
    with_gpu: bool,
    needs: Sequence[Path] = (),
) -> _Result:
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
        result: _Result = ray.get(task.remote(function, output, needs))
    return result


def _call(function: Callable[[], _Result], output: Path, needs: Sequence[Path]) -> _Result:
    with as_worker(output):
        for folder in needs:
            storage.require(folder)
        return function()
