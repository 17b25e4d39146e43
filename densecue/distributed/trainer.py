"""Ray Train's trainer, without the parts that we have no use for and would wait for."""

import os
import tempfile
from collections.abc import Callable
from typing import Any

from ray.train.backend import Backend, BackendConfig
from ray.train.v2._internal.execution.callback import WorkerGroupCallback
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from densecue.distributed.cluster import TRAIN_ENVIRONMENT, in_embedded_worker
from densecue.distributed.resources import Allocation


class _SharedGpus(Backend):
    # NCCL needs each rank to see its node's other GPUs.
    share_cuda_visible_devices = True


class _WorkersJoinThemselves(BackendConfig):
    """Instead of TorchTrainer's backend, which makes every trial's controller import torch and
    opens a port on all interfaces even for one worker. See `worker._process_group`."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedGpus


class _NoDatasets(WorkerGroupCallback):
    """Each rank streams its own rows, so no process is needed to deal data sets out."""

    def before_init_train_context(self, workers: list[Any]) -> dict[str, list[Any]]:
        return {"dataset_shard_provider": [None] * len(workers)}


class _Trainer(DataParallelTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        unwanted = {"DatasetsCallback"}
        if in_embedded_worker():
            # This one works through the dashboard, which the embedded Ray lacks. It would do
            # nothing but wait 12 seconds for it at the end.
            unwanted.add("PlacementGroupCleanerCallback")
        defaults = super()._create_default_callbacks()
        return [_NoDatasets(), *(c for c in defaults if type(c).__name__ not in unwanted)]


def fit(work: Callable[[], None], allocation: Allocation, start_timeout: float) -> None:
    """Run `work` on every worker. If one fails or is lost, end them all and raise."""
    timeout = {"RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": str(start_timeout)}
    for name, value in (TRAIN_ENVIRONMENT | timeout).items():
        os.environ.setdefault(name, value)
    # Ray Train stores nothing of ours: the loop writes its own checkpoints.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        _Trainer(
            work,
            backend_config=_WorkersJoinThemselves(),
            scaling_config=ScalingConfig(
                num_workers=allocation.workers,
                use_gpu=allocation.gpus > 0,
                resources_per_worker=allocation.per_worker,
            ),
            run_config=RunConfig(  # type: ignore[arg-type]  # Ray annotates its older class.
                name="ray-train",
                storage_path=scratch,
                failure_config=FailureConfig(controller_failure_limit=0),
            ),
        ).fit()
