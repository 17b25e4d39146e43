"""Plan a run's share of the cluster, node by node, before anything waits for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import ray
from ray.util import placement_group, remove_placement_group

from densecue.config.recipe import Resources
from densecue.errors import HaltError, InputError

# Below this a worker barely moves, and above the other more threads barely help.
_FEWEST_CPUS, _MOST_CPUS = 0.25, 8


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float

    def room(self, cpus: float, gpus: float) -> int:
        """How many workers of this size fit."""
        by_cpus = math.floor(self.cpus / cpus + 1e-6)
        return min(by_cpus, int(self.gpus) * math.floor(1 / gpus + 1e-6)) if gpus else by_cpus


@dataclass(frozen=True)
class Allocation:
    workers: int
    cpus: float
    gpus: float
    concurrent_runs: int
    """Tune does not count Train's workers, so the search must keep to this itself."""

    @property
    def per_worker(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": self.gpus} if self.gpus else {"CPU": self.cpus}

    def __str__(self) -> str:
        gpus = f" and {self.gpus:g} GPU" if self.gpus else ""
        each = "worker with" if self.workers == 1 else "workers, each with"
        return f"{self.workers} {each} {self.cpus:g} CPU{gpus}"


def live_nodes() -> list[Node]:
    resources = (node["Resources"] for node in ray.nodes() if node["Alive"])
    return [Node(node.get("CPU", 0), node.get("GPU", 0)) for node in resources]


def on_node(node_id: str | None = None) -> dict[str, str]:
    """The label selector of a node; by default of this one."""
    return {"ray.io/node-id": node_id or ray.get_runtime_context().get_node_id()}


def allocate(
    request: Resources, nodes: Sequence[Node], runs_per_gpu: int = 1, runs: int = 1
) -> Allocation:
    """Up to `runs_per_gpu` runs share a GPU, if `runs` at a time would otherwise not fit."""
    gpus = request.gpus_per_worker
    if gpus is None:
        gpus = _fair_gpus(request, nodes, runs_per_gpu, runs)
    cpus = request.cpus_per_worker or _fair_cpus(request.workers, gpus, nodes)
    room = request.autoscaled_workers or sum(node.room(cpus, gpus) for node in nodes)
    allocation = Allocation(request.workers, cpus, gpus, room // request.workers)
    if not allocation.concurrent_runs:
        cluster = "; ".join(f"{node.cpus:g} CPU and {node.gpus:g} GPU" for node in nodes)
        lacks_gpus = sum(node.gpus for node in nodes) < request.workers * gpus
        setting = "gpus_per_worker" if lacks_gpus else "cpus_per_worker"
        raise InputError(
            f"the run needs {allocation}, but Ray's nodes ({cluster}) have room for {room}. "
            f"Lower resources.workers or resources.{setting}, or add nodes. "
            "If an autoscaler adds them, set resources.autoscaled_workers."
        )
    return allocation


def _fair_gpus(request: Resources, nodes: Sequence[Node], runs_per_gpu: int, runs: int) -> float:
    with_gpus = [node for node in nodes if node.gpus]
    if not with_gpus:
        return 0.0
    # Ray fills one GPU before the next, so a finer share than the runs need would leave some idle.
    needed = runs // sum(node.gpus for node in with_gpus)
    by_cpus = min(node.cpus / node.gpus // (request.cpus_per_worker or 1) for node in with_gpus)
    sharing = min(runs_per_gpu, needed, by_cpus) if request.workers == 1 else 1
    # Ray counts in steps of 0.0001.
    return math.floor(10_000 / max(1, sharing)) / 10_000


def _fair_cpus(workers: int, gpus: float, nodes: Sequence[Node]) -> float:
    """The most CPUs with which every GPU can be used or, without GPUs, one run fits."""
    wanted = sum(node.room(_FEWEST_CPUS, gpus) for node in nodes) if gpus else workers
    for cpus in (*range(_MOST_CPUS, 0, -1), 0.5):
        if sum(node.room(cpus, gpus) for node in nodes) >= wanted:
            return cpus
    return _FEWEST_CPUS


def wait_until_free(allocation: Allocation, seconds: float) -> None:
    """Ray would wait for ever, and in silence, for resources that another job holds."""
    probe = placement_group([allocation.per_worker] * allocation.workers)
    try:
        if not probe.wait(seconds):
            raise HaltError(
                f"Ray had no room for {allocation} within resources.start_timeout={seconds:g} "
                "seconds. `ray status` shows what holds the cluster. Repeat the command to go on."
            )
    finally:
        remove_placement_group(probe)
