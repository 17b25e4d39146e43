"""Carry the messages of Train's workers and controller to the trial that started them.

One actor serves a whole job. `TuneReportCallback` starts one for each trial, which only the
controller can write to, and a trial hangs if it reports while an item waits in that one.
"""

import asyncio
import pickle
import uuid
from typing import Any, Self

import ray

from densecue.errors import TransientError


class Mailboxes:
    """It holds bytes, so that its process imports none of the messages' modules."""

    def __init__(self) -> None:
        self._queues: dict[str, asyncio.Queue[bytes]] = {}

    def open(self, name: str) -> None:
        self._queues[name] = asyncio.Queue()

    def close(self, name: str) -> None:
        self._queues.pop(name, None)

    def put(self, name: str, message: bytes) -> None:
        self._queue(name).put_nowait(message)

    async def get(self, name: str) -> bytes:
        return await self._queue(name).get()

    def _queue(self, name: str) -> asyncio.Queue[bytes]:
        if name not in self._queues:
            raise TransientError("the trial's mailbox is gone")
        return self._queues[name]


def start_mailboxes(labels: dict[str, str]) -> Any:
    """If the actor is lost, it comes back empty, and the running trials are started again."""
    remote: Any = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)
    return remote(Mailboxes).options(label_selector=labels).remote()


class Mailbox:
    """Once it is closed, a worker fails at its next message. That ends a pruned trial's run."""

    def __init__(self, mailboxes: Any) -> None:
        self._actor, self._name = mailboxes, uuid.uuid4().hex

    def __enter__(self) -> Self:
        ray.get(self._actor.open.remote(self._name))
        return self

    def __exit__(self, *exception: object) -> None:
        self._actor.close.remote(self._name)

    def put(self, message: Any) -> None:
        ray.get(self._actor.put.remote(self._name, pickle.dumps(message)))

    def get(self) -> Any:
        return pickle.loads(ray.get(self._actor.get.remote(self._name)))
