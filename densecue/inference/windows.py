"""Cut a video far longer than the training ones into windows, and join their events.

Windows overlap by half, so that an event cut by one window's edge lies whole in the next.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from densecue.config.recipe import Recipe
from densecue.data.shards import Shards
from densecue.schema import Event, Video

_FAR_LONGER = 2
_FEWEST_FRAMES = 4
# For bundles that record neither a frame rate nor how many frames their videos had.
_ASSUMED_FRAMES = 32
# An imported model records no training videos. Ten minutes is a long one of YouCook2.
IMPORTED_SECONDS = 600
# Two windows describe one event if their spans share this much of the shorter.
_SAME_EVENT = 0.5


@dataclass(frozen=True)
class Window:
    start: float
    video: Video
    """With times from the window's start."""


@dataclass(frozen=True)
class WindowSize:
    """The length of a long training video. A window has at least its seconds and its frames."""

    seconds: float
    frames: int

    @classmethod
    def of(cls, features: Mapping[str, Any]) -> "WindowSize":
        """From the feature recipe of a bundle, or of the shards that it was trained on."""
        seconds, fps = features.get("long_duration"), features["fps"]
        if seconds is None:
            return cls(math.inf, _FEWEST_FRAMES)
        frames = round(seconds * fps) if fps else features.get("long_frames", _ASSUMED_FRAMES)
        return cls(seconds, max(_FEWEST_FRAMES, frames))

    def cuts(self, duration: float, frames: int) -> bool:
        return duration > _FAR_LONGER * self.seconds and frames > _FAR_LONGER * self.frames


def cuts_any(recipe: Recipe, shards: Shards) -> bool:
    """Whether a model trained on these shards sees a video of its reporting split in windows."""
    size = WindowSize.of(shards.feature_recipe)
    rows = shards.rows(recipe.validation.split, ["duration", "frames"])
    return not recipe.needs_segments and any(size.cuts(**row) for row in rows)


def windows(video: Video, seconds: float, fewest_frames: int = _FEWEST_FRAMES) -> Iterator[Window]:
    frames = len(video.features)
    step = video.duration / frames
    size = min(frames, max(fewest_frames, round(seconds / step)))
    count = math.ceil(2 * (frames - size) / size) + 1
    for first in np.linspace(0, frames - size, count).round().astype(int).tolist():
        start, length = first * step, size * step
        speech = tuple(
            Event(max(0.0, line.start - start), min(length, line.end - start), line.sentence)
            for line in video.speech
            if line.end > start and line.start < start + length
        )
        features = video.features[first : first + size]
        part = replace(video, duration=length, features=features, speech=speech, offset=start)
        yield Window(start, part)


@dataclass(frozen=True)
class _Sighting:
    """An event as one window saw it."""

    event: Event
    window: float
    margin: float
    """Seconds to the nearest edge at which its window cut the video."""


def join(found: Iterable[tuple[Window, Sequence[Event]]], duration: float) -> list[Event]:
    """The events of windows that come in order, in the whole video's time and each once."""
    settled: list[_Sighting] = []
    recent: list[_Sighting] = []
    for window, events in found:
        settled += [seen for seen in recent if seen.event.end <= window.start]
        recent = [seen for seen in recent if seen.event.end > window.start]
        for event in events:
            recent = _merged(recent, _sighting(window, event, duration))
    return sorted((seen.event for seen in settled + recent), key=lambda e: (e.start, e.end))


def _sighting(window: Window, event: Event, duration: float) -> _Sighting:
    end = window.start + window.video.duration
    before = event.start if window.start > 0 else math.inf
    after = window.video.duration - event.end if not math.isclose(end, duration) else math.inf
    first, last = (min(duration, window.start + time) for time in (event.start, event.end))
    return _Sighting(replace(event, start=first, end=last), window.start, min(before, after))


def _merged(known: list[_Sighting], new: _Sighting) -> list[_Sighting]:
    """One sentence over overlapping spans becomes one event. Of two, the better seen stays."""
    sentence = new.event.sentence
    same = [s for s in known if s.event.sentence == sentence and _shared(s.event, new.event) > 0]
    if same:
        parts = [*same, new]
        surest = max((seen.event for seen in parts), key=lambda event: event.confidence or 0)
        start, end = min(s.event.start for s in parts), max(s.event.end for s in parts)
        whole = replace(surest, start=start, end=end)
        new = _Sighting(whole, new.window, max(seen.margin for seen in parts))
        known = [seen for seen in known if seen not in same]
    others = [
        seen
        for seen in known
        if seen.window != new.window and _shared(seen.event, new.event) >= _SAME_EVENT
    ]
    if any(seen.margin >= new.margin for seen in others):
        return known + same
    return [*(seen for seen in known if seen not in others), new]


def _shared(a: Event, b: Event) -> float:
    shorter = min(a.end - a.start, b.end - b.start)
    return (min(a.end, b.end) - max(a.start, b.start)) / shorter if shorter > 0 else 0.0
