"""Train one recipe with Ray Train."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from ray.train import ControllerError, FailureConfig, RunConfig, ScalingConfig, UserCallback
from ray.train.torch import TorchTrainer
from ray.util.queue import Queue

from densecue.distributed.cluster import TRAIN_ENVIRONMENT, WORKER_ENVIRONMENT, environment
from densecue.distributed.ingest import EpochWindows
from densecue.distributed.rendezvous import torch_config
from densecue.distributed.resources import Allocation, on_node, wait_until_free
from densecue.distributed.worker import train_worker
from densecue.errors import CrashError, DensecueError, TransientError
from densecue.runs.messages import Message, Note
from densecue.training.examples import Examples
from densecue.training.faults import named_fault
from densecue.training.job import RAY_TRAIN_FILES, EpochReport, Job


def _trainer(job: Job, allocation: Allocation, reports: Queue) -> TorchTrainer:
    windows = EpochWindows(Examples(job.examples), job.recipe.train, allocation.workers)
    return TorchTrainer(
        partial(train_worker, job, allocation, windows.stream, reports.put),
        torch_config=torch_config(allocation.workers),
        scaling_config=ScalingConfig(
            num_workers=allocation.workers,
            use_gpu=allocation.gpus > 0,
            resources_per_worker=allocation.per_worker,
        ),
        datasets={**windows.datasets()},
        dataset_config=windows,
        # Type checkers see the first version of Train's classes, and Ray runs the second.
        run_config=RunConfig(  # type: ignore[call-arg]
            name=job.folder.name,
            storage_path=str(job.folder.parent),
            # `_Reporter` bounds the restarts, by their cause and by the progress between them.
            failure_config=FailureConfig(max_failures=-1, controller_failure_limit=0),  # type: ignore[call-arg]
            callbacks=[_Reporter(job, reports)],  # type: ignore[list-item]
            worker_runtime_env={"env_vars": WORKER_ENVIRONMENT},
        ),
    )


def fit(job: Job, allocation: Allocation, tell: Callable[[Message], None]) -> None:
    """Train `job` from its checkpoint, if it has one. `tell` is called in this thread."""
    wait_until_free(allocation, job.recipe.resources.start_timeout)
    # Not `TuneReportCallback`'s queue: a trial that ends or reports while an item waits in that
    # one can block for ever.
    reports = Queue(actor_options={"num_cpus": 0, "label_selector": on_node()})
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            _fit(job, allocation, reports)
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)
        reports.put(None)

    # A daemon, so that it does not keep a pruned trial's process alive.
    threading.Thread(target=run, daemon=True).start()
    for message in iter(reports.get, None):
        tell(message)
    outcome.result()


def _fit(job: Job, allocation: Allocation, reports: Queue) -> None:
    timeout = {"RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": str(job.recipe.resources.start_timeout)}
    # Train would resume from its own record. Ours is checkpoint.pt, which may have moved since.
    for name in RAY_TRAIN_FILES:
        (job.folder / name).unlink(missing_ok=True)
    try:
        with environment(defaults=TRAIN_ENVIRONMENT | timeout):
            _trainer(job, allocation, reports).fit()
    except ControllerError as error:
        cause = error.controller_failure
        lost = TransientError(f"the workers did not start\n{cause}")
        raise named_fault(cause, job.folder) or lost from None


class _Reporter(UserCallback):
    """Runs in Train's controller. It passes each epoch on, and ends a run that cannot recover."""

    def __init__(self, job: Job, reports: Queue) -> None:
        self._job, self._reports = job, reports
        self._epoch = self._restarts = 0

    def after_report(
        self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any
    ) -> None:
        resumed = metrics[0].get("resumed", [])
        for values in resumed or metrics[:1]:
            if values["epoch"] > self._epoch:
                self._epoch, self._restarts = values["epoch"], 0
                self._reports.put(EpochReport(**values))
        if resumed:
            self._reports.put(Note(f"going on after epoch {len(resumed)}", is_progress=True))

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        """Train starts new workers after any error, unless this raises."""
        faults: list[DensecueError] = [
            named_fault(error, self._job.folder) or TransientError(f"a worker was lost\n{error}")
            for error in worker_exceptions.values()
        ]
        # When one rank fails, the others see only that it is gone.
        fault = min(faults, key=lambda fault: isinstance(fault, TransientError))
        if not isinstance(fault, TransientError):
            raise fault
        self._restarts += 1
        if self._restarts > self._job.recipe.resources.restarts:
            raise CrashError(f"{fault}\nIt was started {self._restarts} times.")
        reason = str(fault).splitlines()[0][:200]
        self._reports.put(Note(f"restarting after epoch {self._epoch}: {reason}", is_progress=True))
