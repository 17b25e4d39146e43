"""The unit of a file's bare numbers: as the user names it, or frames where the file shows so."""

from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from densecue.config.file_format import FileFormat
from densecue.errors import InputError
from densecue.formats.advice import NAME_UNIT
from densecue.formats.plausibility import is_outside, mostly_outside
from densecue.formats.times import SECOND, UNITS
from densecue.schema import Annotation, Event

RATE_NAMES = ("fps", "frame_rate", "framerate", "video_fps")
FRAME_COUNT_NAMES = ("num_frames", "n_frames", "frame_count", "total_frames", "frames")


def positive_number(value: Any) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        number = float(value.replace(",", ".") if isinstance(value, str) else value)
        return number if 1e-6 < number < 1e12 else None
    return None


def named_unit(file_format: FileFormat, own_rate: float | None = None) -> Decimal:
    """In seconds. `own_rate` is the frame rate that the file gives."""
    if file_format.time_unit != "frames":
        return UNITS[file_format.time_unit or "seconds"]
    if rate := file_format.frame_rate or own_rate:
        return SECOND / Decimal(str(rate))
    raise InputError(f"the times are in frames, but no frame rate is given. {NAME_UNIT}")


def with_fitting_duration(annotation: Annotation, unit: Decimal) -> Annotation:
    """A duration may be in seconds or in the events' unit: the shorter that holds the events.

    It must have been read in the smaller of the two units.
    """
    duration = annotation.duration
    if duration is None or unit == SECOND or not mostly_outside(annotation.events, duration):
        return annotation
    return Annotation(_scaled(duration, ratio(unit)), annotation.events)


def ratio(unit: Decimal) -> Decimal:
    """The longer of this unit and a second, over the shorter."""
    return max(unit, SECOND / unit)


def _scaled(seconds: float, factor: Decimal) -> float:
    return float(Decimal(str(seconds)) * factor)


class Frames(NamedTuple):
    """What a file says of one video's frames."""

    rate: float
    total: float | None = None


def frames_resolved(
    videos: dict[str, Annotation], frames: Mapping[str, Frames], path: Path
) -> dict[str, Annotation]:
    """Events read as seconds from a file that gives frame rates, converted if they count frames."""
    converted = {id_: _from_frames(videos[id_], frames[id_]) for id_ in frames}
    events = [
        (as_seconds, as_frames, after.duration)
        for id_, after in converted.items()
        for as_seconds, as_frames in zip(videos[id_].events, after.events, strict=True)
    ]
    are_whole = all(event.start % 1 == 0 and event.end % 1 == 0 for event, _, _ in events)
    timed = [(is_outside(s, length), is_outside(f, length)) for s, f, length in events if length]
    if timed:
        if 2 * sum(seconds_fail for seconds_fail, _ in timed) <= len(timed):
            return videos
        if are_whole and 2 * sum(frames_fail for _, frames_fail in timed) <= len(timed):
            return videos | converted
    elif not events or not are_whole or median(e.end - e.start for _, e, _ in events) < 1:
        return videos
    doubt = "it is not clear whether its times are seconds or frames"
    raise InputError(f"{path} gives a frame rate, but {doubt}. {NAME_UNIT}")


def _from_frames(annotation: Annotation, frames: Frames) -> Annotation:
    unit = SECOND / Decimal(str(frames.rate))
    events = tuple(
        Event(_scaled(e.start, unit), _scaled(e.end, unit), e.sentence) for e in annotation.events
    )
    counted = _scaled(frames.total, unit) if frames.total else None
    return Annotation(annotation.duration or counted, events)
