"""Check every node and plan a run's share of the cluster, before anything waits for it."""

import logging
import math
import os
import socket
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray
from ray.util import placement_group, remove_placement_group

from densecue import storage
from densecue.config.recipe import Resources
from densecue.errors import DensecueError, HaltError, InputError, raise_problems, without_secrets
from densecue.training.faults import is_gpu_taken

logger = logging.getLogger(__name__)

# Below this a worker barely moves, and above the other more threads barely help.
_FEWEST_CPUS, _MOST_CPUS = 0.25, 8
# An estimate of what a small network needs, with CUDA's own context.
_SMALLEST_GPU_SHARE_BYTES = 4 * 2**30
_SECONDS_TO_TRY_CUDA, _SECONDS_TO_ANSWER, _SECONDS_TO_CONNECT = 300, 180, 5
_NODE_ID = "ray.io/node-id"


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float
    """Those on which CUDA works."""
    gpu_bytes: float = math.inf
    """The least free memory among them."""
    cuda_failure: str | None = None
    """Why the GPUs that Ray counts here cannot be used."""
    id: str = ""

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
    unfit_nodes: tuple[str, ...] = ()
    """Ray would place workers on their GPUs, on which CUDA does not work."""

    @property
    def labels(self) -> dict[str, str] | None:
        """The label selector of the nodes that may be used."""
        return {_NODE_ID: f"!in({','.join(self.unfit_nodes)})"} if self.unfit_nodes else None

    @property
    def runs_on_whole_gpus(self) -> int:
        """How many runs fit at a time if none shares a GPU."""
        return max(1, self.concurrent_runs // math.floor(1 / (self.gpus or 1) + 1e-6))

    @property
    def per_worker(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": self.gpus} if self.gpus else {"CPU": self.cpus}

    def __str__(self) -> str:
        gpus = f" and {self.gpus:g} GPU" if self.gpus else ""
        each = "worker with" if self.workers == 1 else "workers, each with"
        return f"{self.workers} {each} {self.cpus:g} CPU{gpus}"


def live_nodes(request: Resources | None = None) -> list[Node]:
    """Unless `request` wants no GPU, torch is asked on each node that has some whether they work.

    Ray also counts Apple's GPUs, and those whose driver is too old.
    """
    alive = [node for node in ray.nodes() if node["Alive"]]
    wants_gpus = request is None or request.gpus_per_worker != 0
    # The task asks for no GPU, since other jobs may hold them all, and yet must see them all.
    task: Any = ray.remote(
        num_cpus=0,
        max_calls=1,
        runtime_env={"env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}},
    )(_try_gpus)
    answers = {
        node["NodeID"]: task.options(label_selector=on_node(node["NodeID"])).remote()
        for node in alive
        if wants_gpus and node["Resources"].get("GPU")
    }
    return [_node(node, answers.get(node["NodeID"])) for node in alive]


def _node(described: dict[str, Any], answer: Any) -> Node:
    node = Node(described["Resources"].get("CPU", 0), 0, id=described["NodeID"])
    if answer is None:
        return node
    where = f"the node at {described['NodeManagerAddress']}"
    try:
        failure, free = ray.get(answer, timeout=_SECONDS_TO_TRY_CUDA)
    except ray.exceptions.RayError as error:
        reason = str(error).strip().rpartition("\n")[2]
        raise HaltError(
            f"{where} did not say whether its GPUs work ({reason}). Check that it has densecue "
            "and its dependencies, or set resources.gpus_per_worker=0."
        ) from None
    if failure:
        return replace(node, cuda_failure=f"CUDA does not work on {where}: {failure}")
    return replace(node, gpus=described["Resources"]["GPU"], gpu_bytes=free)


def _try_gpus() -> tuple[str | None, float]:
    """Why this node's GPUs cannot be used, or else the least free memory among them."""
    import torch

    indices = range(max(1, torch.cuda.device_count()))
    if failure := next(filter(None, map(cuda_failure, indices)), None):
        return failure, 0
    try:
        return None, min(torch.cuda.mem_get_info(index)[0] for index in indices)
    except RuntimeError:  # Another process holds all of one.
        return None, 0


def cuda_failure(index: int) -> str | None:
    """A kernel is run, since torch also calls a GPU available that it has no kernels for."""
    import torch

    try:
        torch.ones(1, device=f"cuda:{index}").item()
    except (AssertionError, RuntimeError) as error:  # A build without CUDA raises the first.
        return None if is_gpu_taken(error) else str(error).partition("\n")[0].rstrip(". ") + "."
    return None


def on_node(node_id: str | None = None) -> dict[str, str]:
    """The label selector of a node; by default of this one."""
    return {_NODE_ID: node_id or ray.get_runtime_context().get_node_id()}


def allocate(
    request: Resources, nodes: Sequence[Node], runs_per_gpu: int = 1, runs: int = 1
) -> Allocation:
    """Up to `runs_per_gpu` runs share a GPU, if `runs` at a time would otherwise not fit."""
    gpus = request.gpus_per_worker
    unfit = {node.id: node.cuda_failure for node in nodes if node.cuda_failure}
    if gpus and unfit and not any(node.gpus for node in nodes):
        raise InputError(
            f"resources.gpus_per_worker={gpus:g} asks for GPUs, but {next(iter(unfit.values()))} "
            "To train on the CPU, set it to 0."
        )
    for failure in unfit.values():
        logger.info("%s Its GPUs are not used.", failure)
    if gpus is None:
        gpus = _fair_gpus(request, nodes, runs_per_gpu, runs)
    cpus = request.cpus_per_worker or _fair_cpus(request.workers, gpus, nodes)
    room = request.autoscaled_workers or sum(node.room(cpus, gpus) for node in nodes)
    avoided = tuple(unfit) if gpus else ()
    allocation = Allocation(request.workers, cpus, gpus, room // request.workers, avoided)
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
    by_memory = min(node.gpu_bytes for node in with_gpus) / _SMALLEST_GPU_SHARE_BYTES
    sharing = int(min(runs_per_gpu, needed, by_cpus, by_memory)) if request.workers == 1 else 1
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
    labels = [allocation.labels] * allocation.workers if allocation.labels else None
    bundles = [allocation.per_worker] * allocation.workers
    probe = placement_group(bundles, bundle_label_selector=labels)
    try:
        if not probe.wait(seconds):
            raise HaltError(
                f"Ray had no room for {allocation} within resources.start_timeout={seconds:g} "
                "seconds. `ray status` shows what holds the cluster. Repeat the command to go on."
            )
    finally:
        remove_placement_group(probe)


def check_nodes(output: Path, files: list[Path], tracking_server: str | None) -> None:
    """`files` are the user's own that workers read. `tracking_server` has no password."""
    own = ray.get_runtime_context().get_node_id()
    others = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != own]
    marker = output / f".shared-{uuid.uuid4().hex}"
    storage.write(marker, "")
    try:
        look: Any = ray.remote(_look)
        answers = [
            look.options(num_cpus=0, label_selector=on_node(node["NodeID"])).remote(
                marker, files, tracking_server
            )
            for node in others
        ]
        ray.wait(answers, num_returns=len(answers), timeout=_SECONDS_TO_ANSWER)
        problems = []
        for node, answer in zip(others, answers, strict=True):
            where = f"the node at {node['NodeManagerAddress']}"
            faults, reaches_tracking = _outcome(answer, node["NodeID"])
            problems += [f"{where} {fault}" for fault in faults]
            if not reaches_tracking:
                logger.warning(
                    "Warning: %s cannot reach MLflow at %s. Training does not need it, since only "
                    "the driver logs. To load models there, give MLFLOW_TRACKING_URI an address "
                    "that all nodes reach.",
                    *(where, tracking_server),
                )
    finally:
        storage.remove(marker)
    raise_problems("the cluster is not ready", problems)


def _outcome(answer: Any, node_id: str) -> tuple[list[str], bool]:
    try:
        faults, reaches_tracking = ray.get(answer, timeout=0)
    except ray.exceptions.RayError as error:
        if not any(node["Alive"] and node["NodeID"] == node_id for node in ray.nodes()):
            return [], True  # It has left since, which is no fault of the cluster.
        reason = without_secrets(str(error)).strip().rpartition("\n")[2]
        return [f"did not run densecue ({reason}). Install it there, or use --working-dir."], True
    return faults, reaches_tracking


def _look(marker: Path, files: list[Path], server: str | None) -> tuple[list[str], bool]:
    faults = [f"lacks {file}. Put it there too." for file in files if not file.exists()]
    try:
        if not storage.fetch(marker):
            faults.append(
                f"does not share {marker.parent}. Give --output a folder that "
                "every node mounts at the same path, or s3://BUCKET/PREFIX."
            )
        else:
            own = marker.with_name(f"{marker.name}-{os.getpid()}")
            storage.write(own, "")
            storage.remove(own)
    except OSError as error:
        faults.append(f"cannot write to {marker.parent}: {error.strerror}. Give its user access.")
    except DensecueError as error:
        faults.append(str(error))
    return faults, server is None or _reaches(server)


def _reaches(url: str) -> bool:
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    try:
        socket.create_connection((parts.hostname, port), _SECONDS_TO_CONNECT).close()
    except OSError:
        return False
    return True
