"""Tell the driver what a training worker is doing, a few seconds' worth at a time."""

import time
from collections.abc import Callable

import psutil
import torch

from densecue.runs.messages import Activity
from densecue.training.monitoring import Monitor, Samples, StepReport

_SECONDS_BETWEEN_MESSAGES = 2


class ActivitySender(Monitor):
    def __init__(self, say: Callable[[Activity], None], device: torch.device) -> None:
        self._say, self._device, self._sent = say, device, -float("inf")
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
        self._say(Activity(*self._place, "steps", self._steps, samples, self._system()))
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
