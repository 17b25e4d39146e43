"""Cut a video far longer than the training ones into windows, and join their events.

Windows overlap by half, so that an event cut by one window's edge lies whole in the next.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from densecue.schema import Event, Video

_FAR_LONGER = 2
_FEWEST_FRAMES = 4
# Two windows describe one event if their spans share this much of the shorter.
_SAME_EVENT = 0.5


@dataclass(frozen=True)
class Window:
    start: float
    video: Video
    """With times from the window's start."""


def is_long(video: Video, seconds: float) -> bool:
    return video.segments is None and video.duration > _FAR_LONGER * seconds


def windows(video: Video, seconds: float) -> Iterator[Window]:
    frames = len(video.features)
    step = video.duration / frames
    size = min(frames, max(_FEWEST_FRAMES, round(seconds / step)))
    count = math.ceil(2 * (frames - size) / size) + 1
    for first in np.linspace(0, frames - size, count).round().astype(int).tolist():
        start, length = first * step, size * step
        speech = tuple(
            Event(max(0.0, line.start - start), min(length, line.end - start), line.sentence)
            for line in video.speech
            if line.end > start and line.start < start + length
        )
        yield Window(start, Video(video.id, length, video.features[first : first + size], speech))


@dataclass(frozen=True)
class _Sighting:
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
            recent = _with(recent, _sighting(window, event, duration))
    return sorted((seen.event for seen in settled + recent), key=lambda e: (e.start, e.end))


def _sighting(window: Window, event: Event, duration: float) -> _Sighting:
    end = window.start + window.video.duration
    before = event.start if window.start > 0 else math.inf
    after = window.video.duration - event.end if not math.isclose(end, duration) else math.inf
    first, last = (min(duration, window.start + time) for time in (event.start, event.end))
    return _Sighting(Event(first, last, event.sentence), window.start, min(before, after))


def _with(known: list[_Sighting], new: _Sighting) -> list[_Sighting]:
    """One sentence over overlapping spans becomes one event. Of two, the better seen stays."""
    sentence = new.event.sentence
    same = [s for s in known if s.event.sentence == sentence and _shared(s.event, new.event) > 0]
    if same:
        parts = [*same, new]
        whole = Event(min(s.event.start for s in parts), max(s.event.end for s in parts), sentence)
        new = _Sighting(whole, new.window, max(seen.margin for seen in parts))
        known = [seen for seen in known if seen not in same]
    rivals = [
        seen
        for seen in known
        if seen.window != new.window and _shared(seen.event, new.event) >= _SAME_EVENT
    ]
    if any(rival.margin >= new.margin for rival in rivals):
        return known + same
    return [*(seen for seen in known if seen not in rivals), new]


def _shared(a: Event, b: Event) -> float:
    shorter = min(a.end - a.start, b.end - b.start)
    return (min(a.end, b.end) - max(a.start, b.start)) / shorter if shorter > 0 else 0.0
