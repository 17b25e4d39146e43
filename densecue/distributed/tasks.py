"""Run one function within a run's share of the cluster."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import ray

from densecue.distributed.failures import as_worker, explained
from densecue.distributed.resources import Allocation

_Result = TypeVar("_Result")

RETRIES = 2
"""Of a task whose process is lost. Ray would retry for ever one that runs out of memory."""


def run_task(
    function: Callable[[], _Result], allocation: Allocation, output: Path, with_gpu: bool
) -> _Result:
    task: Any = ray.remote(_call)
    task = task.options(
        num_cpus=allocation.cpus,
        num_gpus=allocation.gpus if with_gpu else 0,
        max_retries=RETRIES,
        # Not the placement group of the trial that asks, which holds no CPU.
        scheduling_strategy="DEFAULT",
    )
    with explained("a Ray task", output):
        result: _Result = ray.get(task.remote(function, output))
    return result


def _call(function: Callable[[], _Result], output: Path) -> _Result:
    with as_worker(output):
        return function()
