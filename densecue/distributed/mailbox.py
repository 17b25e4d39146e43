"""Named queues in one small actor, through which workers, trials and the driver talk."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import ray

from densecue.config.recipe import Recipe
from densecue.training.job import EpochReport


@dataclass(frozen=True)
class Note:
    text: str
    is_progress: bool = False
    """Other notes are facts, which a search shows only once."""


@dataclass(frozen=True)
class StageStarted:
    """Until `StageEnded`, reports are those of an earlier recipe that `init_from` needs."""

    number: int
    key: str
    recipe: Recipe


@dataclass(frozen=True)
class StageEnded:
    pass


@dataclass(frozen=True)
class Resumed:
    """The epochs in the checkpoint that the workers start from. The driver may have missed one."""

    history: list[EpochReport]


Message = Note | StageStarted | StageEnded | Resumed | EpochReport


class _Queues:
    def __init__(self) -> None:
        self._queues: dict[str, asyncio.Queue[Any]] = defaultdict(asyncio.Queue)

    async def put(self, name: str, item: Any) -> None:
        self._queues[name].put_nowait(item)

    async def take(self, name: str) -> Any:
        return await self._queues[name].get()

    async def drain(self, name: str) -> list[Any]:
        queue = self._queues[name]
        return [queue.get_nowait() for _ in range(queue.qsize())]


class Mailbox:
    """Can be sent to other processes. It lives on the driver's node, as long as the driver."""

    def __init__(self) -> None:
        actor: Any = ray.remote(_Queues)
        self._actor = actor.options(num_cpus=0, label_selector=this_node()).remote()

    def put(self, name: str, item: Any) -> None:
        ray.get(self._actor.put.remote(name, item))

    def take(self, name: str) -> Any:
        return ray.get(self._actor.take.remote(name))

    def drain(self, name: str) -> list[Any]:
        return list(ray.get(self._actor.drain.remote(name)))


def this_node() -> dict[str, str]:
    return {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
