"""Run one job under Ray Train, an epoch at a time."""

import os
import threading
import traceback
import uuid
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from ray.train.backend import Backend, BackendConfig
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from densecue.distributed.cluster import in_embedded_worker
from densecue.distributed.mailbox import Mailbox, Message
from densecue.distributed.resources import Allocation
from densecue.errors import DensecueError
from densecue.training.job import EpochReport, Job


class _SharedGpus(Backend):
    # NCCL needs each rank to see its node's other GPUs.
    share_cuda_visible_devices = True


class _WorkersJoinThemselves(BackendConfig):
    """Instead of TorchTrainer's backend, which makes every trial's controller import torch and
    opens a port on all interfaces even for one worker. See `worker._process_group`."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedGpus


class _Trainer(DataParallelTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        callbacks = super()._create_default_callbacks()
        if not in_embedded_worker():
            return callbacks
        # This one works through the dashboard, which the embedded Ray lacks. It would do nothing
        # but wait 12 seconds for it at the end of every job.
        return [c for c in callbacks if type(c).__name__ != "PlacementGroupCleanerCallback"]


@dataclass(frozen=True)
class Assignment:
    job: Job
    allocation: Allocation
    mailbox: Mailbox
    channel: str

    def send(self, message: Message | DensecueError | None) -> None:
        """To the job's owner. None means that the workers are gone."""
        self.mailbox.put(f"{self.channel}/up", message)

    def receive(self) -> Message | DensecueError | None:
        message: Message | DensecueError | None = self.mailbox.take(f"{self.channel}/up")
        return message

    def report(self, report: EpochReport) -> bool:
        """Send an epoch's report, and learn whether to train another."""
        self.send(report)
        return bool(self.mailbox.take(f"{self.channel}/down"))

    def answer(self, go_on: bool) -> None:
        self.mailbox.put(f"{self.channel}/down", go_on)


def run_job(job: Job, allocation: Allocation, mailbox: Mailbox) -> Generator[Message, None, None]:
    """The workers' messages. Closing the generator at a report ends the job and frees its share."""
    assignment = Assignment(job, allocation, mailbox, uuid.uuid4().hex)
    # `fit` blocks until the job ends, and its reports are wanted meanwhile.
    fitting = threading.Thread(target=_fit, args=(assignment,), daemon=True)
    fitting.start()
    failure = None
    while (message := assignment.receive()) is not None:
        if isinstance(message, DensecueError):
            # The first is the cause. Later ones are other ranks, and Ray, noticing it.
            failure = failure or message
            continue
        try:
            yield message
        except GeneratorExit:
            assignment.answer(False)
            if isinstance(message, EpochReport):
                fitting.join()
            raise
        if isinstance(message, EpochReport):
            assignment.answer(True)
    if failure:
        raise failure


def _fit(assignment: Assignment) -> None:
    allocation, job = assignment.allocation, assignment.job
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
    # One process less to start: a job saves every epoch, and has no use for a warning.
    os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")
    timeout = job.recipe.resources.start_timeout
    os.environ["RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S"] = str(timeout)
    try:
        _Trainer(
            _work,
            train_loop_config={"assignment": assignment},
            backend_config=_WorkersJoinThemselves(),
            scaling_config=ScalingConfig(
                num_workers=allocation.workers,
                use_gpu=allocation.gpus > 0,
                resources_per_worker=allocation.per_worker,
            ),
            run_config=RunConfig(  # type: ignore[arg-type]  # Ray annotates its older class.
                name="ray-train",
                storage_path=str(job.folder),
                failure_config=FailureConfig(controller_failure_limit=0),
            ),
        ).fit()
    except Exception as error:
        assignment.send(DensecueError(f"Ray Train failed: {error}"))
    assignment.send(None)


def _work(config: dict[str, Any]) -> None:
    assignment: Assignment = config["assignment"]
    # Read when torch is imported. OpenMP's threads otherwise spin for milliseconds at each barrier,
    # which makes training a hundred times slower as soon as they share a core with anything.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    try:
        from densecue.distributed import worker

        worker.run(assignment)
    except DensecueError as error:
        assignment.send(error)
        raise
    except Exception as error:
        summary = f"a worker failed with {type(error).__name__}: {error}"
        assignment.send(DensecueError(f"{summary}\n{traceback.format_exc()}"))
        raise
