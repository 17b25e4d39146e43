"""What the loop shows of an epoch while it runs. Light enough for any process to import."""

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
    """These cover the steps since the last report."""
    ended: float


@dataclass(frozen=True)
class Samples:
    epoch: int
    text: str


class Monitor:
    """The loop calls it on every rank. This base class ignores every call."""

    def stepped(self, done: int, total: int, report: StepReport | None) -> None:
        """Called after each step. Every `train.log_every`th step has a report."""

    def validated(self, samples: Samples) -> None:
        pass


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
