"""What each Ray Train worker runs."""

import gc
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import chain
from pathlib import Path

import ray.train
import torch
import torch.distributed as dist
from ray.train.collective import broadcast_from_rank_zero

from densecue.distributed import pipelines
from densecue.distributed.crew import Channel, JobEnded
from densecue.distributed.imports import without_collection
from densecue.distributed.mailbox import Note, Resumed
from densecue.training import ranks
from densecue.training.job import Job
from densecue.training.loop import Loop

_SECONDS_BETWEEN_NOTES = 60


def run(channel: Channel) -> None:
    torch.set_num_threads(max(1, int(channel.allocation.cpus)))
    device = _device(channel.allocation.gpus > 0)
    with _process_group(device):
        while job := channel.next_job(ranks.rank()):
            _train(job, device, channel)
            # The next job's model needs the room.
            gc.collect()
            torch.cuda.empty_cache()
            if all(ranks.gathered(True)) and ranks.rank() == 0:
                channel.send(JobEnded())


def _train(job: Job, device: torch.device, channel: Channel) -> None:
    # The first network and optimiser import as much again as the worker did.
    with without_collection(lasting=False):
        loop = Loop(job, device, pipelines.stream, _Progress(channel).step)
    if loop.history and ranks.rank() == 0:
        channel.send(Resumed(loop.history))
    with closing(loop.epochs()) as epochs:
        # The checkpoint's last epoch may never have had its verdict.
        for report in chain(loop.history[-1:], epochs):
            # Waiting for the verdict means a pruned trial trains no further and leaves cleanly.
            go_on = ranks.rank() == 0 and channel.report(report)
            if not ranks.gathered(go_on)[0]:
                break


def _device(use_gpu: bool) -> torch.device:
    if not use_gpu:
        return torch.device("cpu")
    from ray.train.torch import get_device

    device: torch.device = get_device()
    torch.cuda.set_device(device)
    return device


@contextmanager
def _process_group(device: torch.device) -> Iterator[None]:
    context = ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    if size == 1:
        yield
        return
    with ExitStack() as stack:
        store: dist.Store
        if context.get_local_world_size() == size:
            # On one node the ranks meet through a file, and no port is opened for it.
            folder = stack.enter_context(tempfile.TemporaryDirectory()) if rank == 0 else None
            store = dist.FileStore(str(Path(broadcast_from_rank_zero(folder), "ranks")), size)
        else:
            store = _network_store(rank, size)
        backend = "nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=store, rank=rank, world_size=size)
        yield
        dist.destroy_process_group()


def _network_store(rank: int, size: int) -> dist.Store:
    if rank > 0:
        host, port = broadcast_from_rank_zero(None)
        return dist.TCPStore(host, port, size, is_master=False)
    host = ray.util.get_node_ip_address()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, 0), family=family)
    _, port = broadcast_from_rank_zero((host, listener.getsockname()[1]))
    return dist.TCPStore(host, port, size, is_master=True, master_listen_fd=listener.detach())


class _Progress:
    """Shows that a long epoch is moving."""

    def __init__(self, channel: Channel) -> None:
        self._channel, self._last = channel, time.monotonic()

    def step(self, epoch: int, done: int, steps: int) -> None:
        if done == steps:
            self._last = time.monotonic()
        elif ranks.rank() == 0 and time.monotonic() - self._last > _SECONDS_BETWEEN_NOTES:
            self._channel.send(Note(f"epoch {epoch}: step {done} of {steps}", is_progress=True))
            self._last = time.monotonic()
