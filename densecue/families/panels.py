"""Plain data with which a family shows, along one video's time, what its model works from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from densecue.schema import Event, Video


@dataclass(frozen=True)
class Panel:
    title: str
    note: str
    """How to read it. The same for every video, so a report says it once."""

    kind: ClassVar[str]


@dataclass(frozen=True)
class Curve(Panel):
    values: Sequence[float]
    """From 0 to 1. Value i of T lies at the share i / T of the duration."""

    kind = "curve"


@dataclass(frozen=True)
class Spans(Panel):
    events: Sequence[Event]

    kind = "spans"


@dataclass(frozen=True)
class HeatMap(Panel):
    rows: dict[str, Sequence[float]]
    """By label, values from 0 to 1 for equal parts of the video."""

    kind = "heat_map"


Explainer = Callable[[Video, Sequence[Event]], list[Panel]]
"""The panels of a video, given its cleaned true events, of which there may be none."""
