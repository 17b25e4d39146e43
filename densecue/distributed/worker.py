"""The training function, which each Ray Train worker runs."""

import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from functools import partial
from typing import Any

import ray.train
import ray.train.torch
import torch
from ray.train import Checkpoint, CheckpointUploadMode
from ray.train.collective import broadcast_from_rank_zero

from densecue.distributed.failures import as_worker
from densecue.distributed.resources import Allocation
from densecue.runs.messages import Note
from densecue.training import ranks
from densecue.training.checkpoint import Snapshot
from densecue.training.job import CHECKPOINT, EpochReport, Job
from densecue.training.loop import Loop, Reader

_SECONDS_BETWEEN_NOTES = 60


def train_worker(
    job: Job, allocation: Allocation, read: Reader, say: Callable[[Note], None]
) -> None:
    torch.set_num_threads(max(1, int(allocation.cpus)))
    device = ray.train.torch.get_device() if allocation.gpus else torch.device("cpu")
    saving = threading.Lock()
    with as_worker(job.folder):
        # While rank 0 scores, the others wait in Ray's broadcast, and not in NCCL with its timeout.
        loop = Loop(job, device, read, _Progress(say).step, broadcast_from_rank_zero)
        if loop.history:
            # The driver may not have heard of the checkpoint's last epochs.
            ray.train.report({"resumed": [asdict(report) for report in loop.history]})
        with closing(loop.epochs(save=False)) as epochs:
            try:
                for report in epochs:
                    _report(report, loop, saving)
            finally:
                # Even if the next epoch fails, the finished one must reach the disk.
                with saving:
                    pass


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


class _Progress:
    """Shows that a long epoch is moving."""

    def __init__(self, say: Callable[[Note], None]) -> None:
        self._say, self._last = say, time.monotonic()

    def step(self, epoch: int, done: int, steps: int) -> None:
        if done == steps:
            self._last = time.monotonic()
        elif ranks.rank() == 0 and time.monotonic() - self._last > _SECONDS_BETWEEN_NOTES:
            self._say(Note(f"epoch {epoch}: step {done} of {steps}", is_progress=True))
            self._last = time.monotonic()
