"""Train one recipe with Ray Train.

Train's controller loads this module too, so torch is imported only within the functions.
"""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import ray
from ray.train import (
    ControllerError,
    FailureConfig,
    RunConfig,
    ScalingConfig,
    UserCallback,
    WorkerGroupError,
)
from ray.train.backend import Backend, BackendConfig

from densecue.distributed.cluster import in_embedded_worker
from densecue.distributed.ingest import EpochWindows
from densecue.distributed.mailbox import Mailbox
from densecue.distributed.resources import Allocation, wait_until_free
from densecue.distributed.tasks import as_worker, our_error
from densecue.errors import TransientError
from densecue.training.examples import Examples
from densecue.training.job import RAY_TRAIN_FILES, EpochReport, Job, Note, Tell

# As in `TorchConfig`.
_COLLECTIVE_TIMEOUT = timedelta(minutes=30)
_TRAIN_ENVIRONMENT = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    # One process less to start: a job saves every epoch, and has no use for a warning.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    # The dashboard then lists the runs.
    "RAY_TRAIN_ENABLE_STATE_TRACKING": "1",
}
# OpenMP's threads otherwise spin for milliseconds at each barrier, which makes training a hundred
# times slower as soon as they share a core with anything.
_WORKER_ENVIRONMENT = {"GOMP_SPINCOUNT": "3000"}


def _trainer(job: Job, allocation: Allocation, mailbox: Mailbox) -> Any:
    from ray.train.torch import TorchTrainer

    windows = EpochWindows(Examples(job.examples), job.recipe.train, allocation.workers)

    def train() -> None:
        with as_worker(job.folder):
            from densecue.distributed.worker import train_worker

            train_worker(job, allocation, windows.stream, mailbox.put)

    return TorchTrainer(
        train,
        torch_config=torch_config(allocation.workers),
        scaling_config=ScalingConfig(  # type: ignore[call-arg]
            num_workers=allocation.workers,
            use_gpu=allocation.gpus > 0,
            resources_per_worker=allocation.per_worker,
            label_selector=allocation.labels,
        ),
        datasets={**windows.datasets()},
        dataset_config=windows,
        # Type checkers see the first version of Train's classes, and Ray runs the second.
        run_config=RunConfig(  # type: ignore[call-arg]
            name=job.folder.name,
            storage_path=str(job.folder.parent),
            # The driver starts a run again, whichever of its processes was lost.
            failure_config=FailureConfig(max_failures=0, controller_failure_limit=0),  # type: ignore[call-arg]
            callbacks=[_Reporter(mailbox)],  # type: ignore[list-item]
            worker_runtime_env={"env_vars": _WORKER_ENVIRONMENT},
        ),
    )


def fit(job: Job, allocation: Allocation, mailboxes: Any, tell: Tell) -> None:
    """Train `job` from its checkpoint, if it has one. `tell` is called in this thread.

    Tune prunes a trial by raising from `tell`. Its workers have ended when that leaves here.
    """
    wait_until_free(allocation, job.recipe.resources.start_timeout)
    with ThreadPoolExecutor(1) as thread, Mailbox(mailboxes) as mailbox:
        run = thread.submit(_fit, job, allocation, mailbox)
        run.add_done_callback(lambda _: mailbox.put(None))
        for message in iter(mailbox.get, None):
            tell(message)
    run.result()


def _fit(job: Job, allocation: Allocation, mailbox: Mailbox) -> None:
    timeout = {"RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": str(job.recipe.resources.start_timeout)}
    for name, value in (_TRAIN_ENVIRONMENT | timeout).items():
        os.environ.setdefault(name, value)
    # Train would resume from its own record. Ours is checkpoint.pt, which may have moved since.
    for name in RAY_TRAIN_FILES:
        (job.folder / name).unlink(missing_ok=True)
    try:
        _trainer(job, allocation, mailbox).fit()
    except ControllerError as error:
        cause = error.controller_failure
        raise our_error(cause, "Train's controller", job.folder, TransientError) from None
    except WorkerGroupError as error:
        # A worker's own faults arrive as our errors. Train wraps the reason for a worker's death.
        causes = (getattr(e, "health_check_failure", e) for e in error.worker_failures.values())
        faults = [our_error(cause, "a worker", job.folder, TransientError) for cause in causes]
        # When one rank fails, the others see only that it is gone.
        raise min(faults, key=lambda fault: isinstance(fault, TransientError)) from None


class _Reporter(UserCallback):
    """Runs in Train's controller, and passes each epoch on."""

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox

    def after_report(
        self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any
    ) -> None:
        resumed = metrics[0].get("resumed", [])
        for values in resumed or metrics[:1]:
            self._mailbox.put(EpochReport(**values))
        if resumed:
            self._mailbox.put(Note(f"going on after epoch {len(resumed)}", is_progress=True))


def torch_config(workers: int) -> Any:
    """Train's own listens on every interface, which only ranks on a cluster have need of."""
    from ray.train.torch import TorchConfig

    return _OneMachine() if workers == 1 or in_embedded_worker() else TorchConfig()


@dataclass
class _OneMachine(BackendConfig):
    """No subclass of `TorchConfig`, for which the controller would import torch."""

    backend: str | None = None
    """`TorchTrainer` sets it."""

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

        def join(rank: int) -> None:
            import torch.distributed as dist

            dist.init_process_group(backend, meeting, _COLLECTIVE_TIMEOUT, size, rank)

        ray.get([worker_group.execute_single_async(rank, join, rank) for rank in range(size)])

    def on_shutdown(self, worker_group: Any, backend_config: Any) -> None:
        if len(worker_group) > 1:
            self._folder.cleanup()
