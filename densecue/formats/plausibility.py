"""Notice events that were read without a fault, and still cannot be what was meant."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence

from densecue.errors import InputError
from densecue.schema import Annotation, Event

_TIME_LIKE = re.compile(r"\d+(:\d\d){1,3}([.,;]\d+)?|\d+\.\d+( ?s)?|\d+ ?ms")
# Editing programs start their timelines at one hour.
_HOUR = 3600


def is_outside(event: Event, duration: float) -> bool:
    """Published events often overrun their video a little, but never by its whole length."""
    return event.start > duration or event.end < 0 or 2 * duration < event.end < math.inf


def mostly_outside(events: Sequence[Event], duration: float) -> bool:
    return 2 * sum(is_outside(event, duration) for event in events) > len(events)


def require_inside(subject: str, videos: Mapping[str, Annotation], advice: str) -> None:
    """Refuse events of which most fall outside their videos. `advice` says how to name a unit."""
    timed = [(id_, e, a.duration) for id_, a in videos.items() if a.duration for e in a.events]
    outside = [(id_, event, length) for id_, event, length in timed if is_outside(event, length)]
    if 2 * len(outside) <= len(timed):
        return
    video_id, event, duration = outside[0]
    raise InputError(
        f"{subject}: {len(outside)} of {len(timed)} events fall outside their videos. One spans "
        f"{event.start:g} to {event.end:g} s in {video_id}, which lasts {duration:g} s. "
        + _likely_cause([(event, length) for _, event, length in outside], advice)
    )


def _likely_cause(outside: Sequence[tuple[Event, float]], advice: str) -> str:
    if all(_HOUR <= event.start <= _HOUR + duration for event, duration in outside):
        return "The times seem to start at 1:00:00, as an editing program's do; take the hour off."
    overrun = max((e.end if math.isfinite(e.end) else e.start) / length for e, length in outside)
    if overrun > 120:
        return f"The times are probably in milliseconds. {advice}"
    if overrun > 8:
        return f"The times are probably frame numbers. {advice}"
    return (
        "The durations or the features' frame rate may be wrong, or the times may be those of a "
        f"longer video, or in another unit. {advice}"
    )


def require_captions(subject: str, events: Iterable[Event], advice: str) -> None:
    """Refuse captions of which most look like times. `advice` says how to name the column."""
    captions = [text for event in events if (text := event.sentence.strip())]
    times = [text for text in captions if _TIME_LIKE.fullmatch(text)]
    if 2 * len(times) > len(captions):
        raise InputError(
            f"{subject}: {len(times)} of {len(captions)} captions look like times, such as "
            f"{times[0][:40]!r}. A column of times was probably taken for the captions. {advice}"
        )


def require_forward(subject: str, events: Sequence[Event]) -> None:
    backward = [event for event in events if event.end < event.start]
    if 2 * len(backward) > max(2, len(events)):
        raise InputError(
            f"{subject}: {len(backward)} of {len(events)} events end before they start, such as "
            f"{backward[0].start:g} to {backward[0].end:g} s. The two times may be swapped, or the "
            "second may be the event's length: in a table, call that column duration."
        )
