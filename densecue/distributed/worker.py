"""The training function, which each Ray Train worker runs."""

import threading
import time
from contextlib import closing
from dataclasses import asdict
from functools import partial
from typing import Any

import psutil
import ray.train
import torch
from ray.train import Checkpoint, CheckpointUploadMode
from ray.train.collective import barrier

from densecue import storage
from densecue.distributed.resources import Allocation, cuda_failure
from densecue.distributed.tasks import as_worker
from densecue.errors import HaltError
from densecue.training import ranks
from densecue.training.checkpoints import Snapshot
from densecue.training.examples import Examples
from densecue.training.job import (
    CHECKPOINT,
    PART_CHECKPOINT,
    Activity,
    EpochReport,
    Job,
    Monitor,
    Note,
    Samples,
    StepReport,
    Tell,
    fetch_bundles,
)
from densecue.training.loop import Loop, Reader

_SECONDS_BETWEEN_MESSAGES = 2


def train_worker(job: Job, allocation: Allocation, read: Reader, tell: Tell) -> None:
    torch.set_num_threads(max(1, int(allocation.cpus)))
    device = _take_gpu(allocation.gpus) if allocation.gpus else torch.device("cpu")
    _fetch(job)
    monitor = _ActivitySender(tell, device) if ranks.rank() == 0 else None
    loop = Loop(job, device, read, monitor, _broadcast)
    if loop.history:
        # The driver may not have heard of the checkpoint's last epochs.
        ray.train.report({"resumed": [asdict(report) for report in loop.history]})
    elif ranks.rank() == 0:
        for note in loop.notes:
            tell(Note(note))
    saving = threading.Lock()
    with closing(loop.epochs(save=False)) as epochs:
        try:
            for report in epochs:
                _report(report, loop, saving)
        finally:
            # Even if the next epoch fails, the finished one must reach the disk.
            with saving:
                pass


def _fetch(job: Job) -> None:
    """Bring to this node all that the loop reads."""
    for path in filter(None, (job.shards, job.examples, job.start)):
        storage.require(path)
    if storage.fetch(job.folder / CHECKPOINT):
        fetch_bundles(job.folder)
    storage.fetch(job.folder / PART_CHECKPOINT)
    # The trial has checked a shared folder. A mirror is this node's alone.
    if storage.is_remote(job.examples):
        Examples(job.examples).require_undamaged()


def _take_gpu(share: float) -> torch.device:
    from ray.train.torch import get_device

    device: torch.device = get_device()
    # A node that an autoscaler has added was not asked when the job began.
    if failure := cuda_failure(device.index):
        raise HaltError(
            f"CUDA does not work on the node at {ray.util.get_node_ip_address()}: {failure} Mend "
            "that, or set resources.gpus_per_worker=0, and repeat the command."
        )
    torch.cuda.set_device(device)
    # A trial that outgrows its share then runs out itself, and spares its neighbours.
    torch.cuda.set_per_process_memory_fraction(float(share), device)
    return device


def _broadcast(value: Any) -> Any:
    """While rank 0 scores, the others wait in Ray's barrier, and not in NCCL with its timeout."""
    if ranks.count() > 1:
        barrier()
    return ranks.from_rank_zero(value)


def _report(report: EpochReport, loop: Loop, saving: threading.Lock) -> None:
    """Train saves in a thread while the next epoch runs, and only then passes the report on."""
    if ranks.rank() > 0:
        ray.train.report(asdict(report), checkpoint_upload_mode=CheckpointUploadMode.ASYNC)
        return
    # Only one snapshot is held in memory.
    saving.acquire()
    try:
        snapshot = loop.snapshot()
        ray.train.report(
            asdict(report),
            checkpoint=Checkpoint(str(snapshot.folder / CHECKPOINT)),
            checkpoint_upload_mode=CheckpointUploadMode.ASYNC,
            checkpoint_upload_fn=partial(_save, snapshot, saving),
            delete_local_checkpoint_after_upload=False,
        )
    except BaseException:
        saving.release()
        raise


def _save(snapshot: Snapshot, saving: threading.Lock, checkpoint: Checkpoint, _: Any) -> Checkpoint:
    try:
        with as_worker(snapshot.folder):
            snapshot.save()
    finally:
        saving.release()
    return checkpoint


class _ActivitySender(Monitor):
    """Tells the driver what the worker is doing, a few seconds' worth at a time."""

    def __init__(self, tell: Tell, device: torch.device) -> None:
        self._tell, self._device, self._sent = tell, device, -float("inf")
        self._place = 0, 0
        self._steps: list[StepReport] = []
        psutil.cpu_percent()  # Each call measures since the one before.

    def stepped(self, done: int, total: int, report: StepReport | None) -> None:
        self._place = done, total
        self._steps += [report] if report else []
        if done == total or time.monotonic() - self._sent > _SECONDS_BETWEEN_MESSAGES:
            self._send([])

    def validated(self, samples: Samples) -> None:
        self._send([samples])

    def _send(self, samples: list[Samples]) -> None:
        self._tell(Activity(*self._place, "steps", self._steps, samples, self._system()))
        self._steps, self._sent = [], time.monotonic()

    def _system(self) -> dict[str, float]:
        """Under the names that MLflow's own monitor gives them."""
        memory = psutil.virtual_memory()
        values = {
            "cpu_utilization_percentage": psutil.cpu_percent(),
            "system_memory_usage_megabytes": memory.used / 1e6,
            "system_memory_usage_percentage": memory.percent,
        }
        if self._device.type == "cuda":
            free, total = torch.cuda.mem_get_info(self._device)
            values["gpu_0_memory_usage_megabytes"] = (total - free) / 1e6
            values["gpu_0_memory_usage_percentage"] = 100 * (total - free) / total
        return values
