"""How the ranks find each other."""

import tempfile
from datetime import timedelta
from typing import Any

import ray
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig

from densecue.distributed.cluster import in_embedded_worker


def torch_config(workers: int) -> TorchConfig:
    """Train's own listens on every interface, which only ranks on a cluster have need of."""
    return _OneMachine() if workers == 1 or in_embedded_worker() else TorchConfig()


class _OneMachine(TorchConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _MeetInFile


class _MeetInFile(Backend):
    # NCCL needs each rank to see its node's other GPUs.
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        if (size := len(worker_group)) == 1:
            return
        self._folder = tempfile.TemporaryDirectory()
        backend, meeting = backend_config.backend, f"file://{self._folder.name}/ranks"
        timeout = timedelta(seconds=backend_config.timeout_s)

        def join(rank: int) -> None:
            dist.init_process_group(backend, meeting, timeout, size, rank)

        ray.get([worker_group.execute_single_async(rank, join, rank) for rank in range(size)])

    def on_shutdown(self, worker_group: Any, backend_config: Any) -> None:
        if len(worker_group) > 1:
            self._folder.cleanup()
