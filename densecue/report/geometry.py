"""Where things go in the page's pictures. Positions are percentages, so that they fit any width."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from densecue.schema import Event

_NARROWEST_BAR = 0.4
_SHADES = 20
_LOG_RATIO = 20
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


def brief(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


class Axis:
    """Spreads values from 0 to 100: numbers by size, and anything else as categories."""

    def __init__(self, values: Sequence[Any], may_be_log: bool = False) -> None:
        numeric = all(type(value) in (int, float) and math.isfinite(value) for value in values)
        self.names: list[str] = []
        self.is_log = False
        self.ticks: list[Tick]
        if not numeric or min(values) == max(values):
            self.names = sorted({brief(value) for value in values})
            self.ticks = [(self.place(name), name) for name in self.names]
            return
        self._low, self._high = low, high = min(values), max(values)
        self.is_log = may_be_log and 0 < _LOG_RATIO * low <= high
        marks = [low, high] if self.is_log else _round_numbers(low, high, values)
        self.ticks = [(self.place(m), brief(m) if self.is_log else f"{m:g}") for m in marks]

    def place(self, value: Any) -> float:
        if self.names:
            return round(100 * (self.names.index(brief(value)) + 0.5) / len(self.names), 2)
        scale = math.log if self.is_log else float
        low, high = scale(self._low), scale(self._high)
        # A margin keeps the outermost marks whole.
        return round(7 + 86 * (scale(value) - low) / (high - low), 2)


def _round_numbers(low: float, high: float, values: Sequence[float]) -> list[float]:
    least = (high - low) / 5
    if all(isinstance(value, int) for value in values):
        least = max(least, 1)
    power = 10.0 ** math.floor(math.log10(least))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
    return [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
