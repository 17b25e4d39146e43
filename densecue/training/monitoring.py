"""What the loop shows of an epoch while it runs. Light enough for any process to import."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from densecue.schema import Event

_SAMPLE_VIDEOS, _SAMPLE_EVENTS = 3, 8


@dataclass(frozen=True)
class StepReport:
    step: int
    """Counted from 1, over all epochs."""
    values: dict[str, float]
    """Of the steps since the last report."""
    ended: float


@dataclass(frozen=True)
class Samples:
    epoch: int
    text: str


class Monitor:
    """The loop calls it on every rank. This one heeds nothing."""

    def stepped(self, done: int, total: int, report: StepReport | None) -> None:
        """After each step, with the whole run's count. Every `train.log_every`th has a report."""

    def validated(self, samples: Samples) -> None:
        pass


class Throughput:
    def __init__(self) -> None:
        self._since, self.videos = time.perf_counter(), 0

    def take(self) -> float:
        """Videos a second since the last call."""
        now = time.perf_counter()
        rate = self.videos / (now - self._since)
        self._since, self.videos = now, 0
        return rate


def sample_captions(
    predictions: Mapping[str, Sequence[Event]], references: Sequence[Mapping[str, Sequence[Event]]]
) -> str:
    """The same few videos every epoch, each beside its true events."""
    lines = []
    for video, predicted in islice(predictions.items(), _SAMPLE_VIDEOS):
        true = next((file[video] for file in references if video in file), ())
        for side, events in (("predicted", predicted), ("true", true)):
            lines.append(f"{video}, {side}: {len(events)} events")
            first = sorted(events, key=lambda event: event.start)[:_SAMPLE_EVENTS]
            lines += [f"  {e.start:7.1f} {e.end:7.1f}  {e.sentence}" for e in first]
        lines.append("")
    return "\n".join(lines)
