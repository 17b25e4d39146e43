"""A group of Ray Train workers that trains one job after another, an epoch at a time.

Starting workers and importing PyTorch can cost more than a pruned trial does. So a job that ends
in good order hands its workers to the next, and they leave when none comes.
"""

import os
import threading
import uuid
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

from densecue.distributed.imports import without_collection
from densecue.distributed.mailbox import Mailbox, Message
from densecue.distributed.resources import Allocation, wait_until_free
from densecue.distributed.trainer import fit
from densecue.errors import DensecueError, TransientError
from densecue.training.faults import named_fault, worker_fault
from densecue.training.job import EpochReport, Job

_IDLE_SECONDS = 60


@dataclass(frozen=True)
class JobEnded:
    pass


Upward = Message | JobEnded | DensecueError | None
"""None means that the workers are gone."""


@dataclass(frozen=True)
class Channel:
    """Between the workers and their owner. Each group has its own, so none reads stale mail."""

    allocation: Allocation
    output: Path
    mailbox: Mailbox
    name: str

    def send(self, message: Upward) -> None:
        self.mailbox.put(f"{self.name}/up", message)

    def receive(self) -> Upward:
        message: Upward = self.mailbox.take(f"{self.name}/up")
        return message

    def assign(self, job: Job | None) -> None:
        """None dismisses the workers."""
        for rank in range(self.allocation.workers):
            self.mailbox.put(f"{self.name}/jobs/{rank}", job)

    def next_job(self, rank: int) -> Job | None:
        job: Job | None = self.mailbox.take(f"{self.name}/jobs/{rank}")
        return job

    def report(self, report: EpochReport) -> bool:
        """Send an epoch's report, and learn whether to train another."""
        self.send(report)
        return bool(self.mailbox.take(f"{self.name}/down"))

    def answer(self, go_on: bool) -> None:
        self.mailbox.put(f"{self.name}/down", go_on)


class Crew:
    def __init__(self, allocation: Allocation, output: Path, mailbox: Mailbox) -> None:
        self._allocation, self._output, self._mailbox = allocation, output, mailbox
        self._group: tuple[Channel, threading.Thread] | None = None
        self._idle: threading.Timer | None = None

    def gather(self, start_timeout: float) -> Channel:
        """Keep the present workers, or start new ones once there is room."""
        self._stop_idling()
        if self._group is None or not self._group[1].is_alive():
            wait_until_free(self._allocation, start_timeout)
            channel = Channel(self._allocation, self._output, self._mailbox, uuid.uuid4().hex)
            # `fit` blocks until the workers leave, and their reports are wanted meanwhile.
            fitting = threading.Thread(target=_fit, args=(channel, start_timeout), daemon=True)
            fitting.start()
            self._group = channel, fitting
        return self._group[0]

    def run(self, job: Job) -> Generator[Message, None, None]:
        """The workers' messages. Closing the generator at a report ends the job."""
        channel = self.gather(job.recipe.resources.start_timeout)
        channel.assign(job)
        failures: list[DensecueError] = []
        is_wanted = True
        while (message := channel.receive()) is not None:
            if isinstance(message, JobEnded):
                self._idle = threading.Timer(_IDLE_SECONDS, self._release)
                self._idle.daemon = True
                self._idle.start()
                return
            if isinstance(message, DensecueError):
                failures.append(message)
                continue
            try:
                if is_wanted:
                    yield message
            except GeneratorExit:
                is_wanted = False
            if isinstance(message, EpochReport):
                channel.answer(is_wanted)
        self._group = None
        if is_wanted:
            # When one rank fails, the others and Ray see only that it is gone.
            raise min(failures, key=lambda failure: isinstance(failure, TransientError))

    def dismiss(self) -> None:
        """Returns once the workers' resources are free."""
        self._stop_idling()
        self._release()

    def _stop_idling(self) -> None:
        if self._idle:
            self._idle.cancel()
            self._idle.join()

    def _release(self) -> None:
        if self._group:
            (channel, fitting), self._group = self._group, None
            channel.assign(None)
            fitting.join()


def _fit(channel: Channel, start_timeout: float) -> None:
    try:
        fit(lambda: _work(channel), channel.allocation, start_timeout)
    except Exception as error:
        lost = TransientError(f"a worker was lost\n{error}")
        channel.send(named_fault(error, channel.output) or lost)
    channel.send(None)


def _work(channel: Channel) -> None:
    # Read when torch is imported. OpenMP's threads otherwise spin for milliseconds at each barrier,
    # which makes training a hundred times slower as soon as they share a core with anything.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    try:
        with without_collection():
            from densecue.distributed import worker

        worker.run(channel)
    except Exception as error:
        channel.send(worker_fault(error, channel.output))
        raise
