"""Metrics that installed packages add. Each is a function of one video's events."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from numbers import Real
from typing import Any

from densecue import plugins
from densecue.errors import DensecueError
from densecue.metrics.inputs import EventsByVideo
from densecue.schema import METRICS, Event


@cache
def _metric(name: str) -> Any:
    return plugins.load(plugins.ADDED_METRICS, name)


def added_scores(
    names: Iterable[str], video: str, predicted: Sequence[Event], files: Sequence[EventsByVideo]
) -> dict[str, Sequence[float]]:
    scores: dict[str, Sequence[float]] = {}
    for name in (name for name in names if name not in METRICS):
        references = [list(file[video]) for file in files if video in file]
        value = _metric(name)(list(predicted), references)
        if not (isinstance(value, Real) and math.isfinite(value)):
            raise DensecueError(f"the metric {name} gave {value!r} for {video}, not a number")
        scores[name] = [float(value)]
    return scores
