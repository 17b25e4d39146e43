"""Where things go on a timeline. Positions are percentages, so that they fit any width."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from densecue.schema import Event

_NARROWEST_BAR = 0.4
_SHADES = 20
_CLOCK_STEPS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
_MOST_TIME_TICKS = 8

Tick = tuple[float, str]


@dataclass(frozen=True)
class Bar:
    event: Event
    left: float
    width: float
    lane: int


def bars(events: Sequence[Event], duration: float) -> list[Bar]:
    """In order of time, each in the first lane with room. Published spans may be out of bounds."""
    placed: list[Bar] = []
    lane_ends: list[float] = []
    for event in sorted(events, key=lambda event: (event.start, event.end)):
        left, right = (100 * time / duration for time in (event.start, event.end))
        left = round(min(max(left, 0), 100 - _NARROWEST_BAR), 2)
        right = round(max(min(right, 100), left + _NARROWEST_BAR), 2)
        lane = next((i for i, end in enumerate(lane_ends) if end <= left), len(lane_ends))
        lane_ends[lane : lane + 1] = [right]
        placed.append(Bar(event, left, round(right - left, 2), lane))
    return placed


def clock(seconds: float, decimals: int = 1) -> str:
    """Such as 1:05.0, or 1:01:05.0 from an hour on."""
    minutes, rest = divmod(round(abs(seconds), decimals), 60)
    hours, minutes = divmod(int(minutes), 60)
    head = f"{hours}:{minutes:02}" if hours else str(minutes)
    digits = decimals + 3 if decimals else 2
    return f"{'-' if seconds < 0 else ''}{head}:{rest:0{digits}.{decimals}f}"


def time_ticks(duration: float) -> list[Tick]:
    least = duration / _MOST_TIME_TICKS
    step = next((step for step in _CLOCK_STEPS if step >= least), 3600 * math.ceil(least / 3600))
    # A label at the very end would hang over the edge.
    times = [index * step for index in range(math.ceil(0.96 * duration / step))]
    return [(round(100 * time / duration, 2), clock(time, int(step < 1))) for time in times]


def curve_points(values: Sequence[float]) -> str:
    """An SVG point list in a box of 100 by 100. The last value holds until the end."""
    heights = enumerate([*values, values[-1]])
    return " ".join(f"{100 * i / len(values):.2f},{100 - 100 * value:.1f}" for i, value in heights)


def shades(values: Sequence[float]) -> list[tuple[int, int, float]]:
    """The first index, length and opacity of each stretch of one shade, unless it is blank."""
    stretches, start = [], 0
    for shade, group in groupby(round(value * _SHADES) for value in values):
        length = len(list(group))
        if shade:
            stretches.append((start, length, shade / _SHADES))
        start += length
    return stretches
