"""The training function, which each Ray Train worker runs."""

import threading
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

from densecue.distributed.activity import ActivitySender
from densecue.distributed.failures import as_worker
from densecue.distributed.resources import Allocation
from densecue.runs.messages import Message, Note
from densecue.training import ranks
from densecue.training.checkpoint import Snapshot
from densecue.training.job import CHECKPOINT, EpochReport, Job
from densecue.training.loop import Loop, Reader


def train_worker(
    job: Job, allocation: Allocation, read: Reader, say: Callable[[Message], None]
) -> None:
    torch.set_num_threads(max(1, int(allocation.cpus)))
    device = ray.train.torch.get_device() if allocation.gpus else torch.device("cpu")
    saving = threading.Lock()
    with as_worker(job.folder):
        monitor = ActivitySender(say, device) if ranks.rank() == 0 else None
        # While rank 0 scores, the others wait in Ray's broadcast, and not in NCCL with its timeout.
        loop = Loop(job, device, read, monitor, broadcast_from_rank_zero)
        if loop.history:
            # The driver may not have heard of the checkpoint's last epochs.
            ray.train.report({"resumed": [asdict(report) for report in loop.history]})
        elif ranks.rank() == 0 and not job.recipe.starts_from_recipe:
            for note in loop.notes:
                say(Note(note))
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
