"""Times as people write them, their units, and checks that they can be what was meant."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple, Self

from densecue.config.file_format import FileFormat
from densecue.errors import InputError
from densecue.formats.text import MAX_EVENTS_PER_VIDEO, MAX_VIDEO_SECONDS, NAME_UNIT, shown
from densecue.schema import Annotation, Event

SECOND, MILLISECOND = Decimal(1), Decimal("0.001")
UNITS = {
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), MILLISECOND),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), SECOND),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), Decimal(60)),
}
RATE_NAMES = ("fps", "frame_rate", "framerate", "video_fps")
FRAME_COUNT_NAMES = ("num_frames", "n_frames", "frame_count", "total_frames", "frames")

_LONGEST = 64
_AS_ASCII = str.maketrans("−’０１２３４５６７８９．，：", "-'0123456789.,:")
_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:[.,]\d+)?)")
_TIMECODE = re.compile(r"\d+:\d+:\d+[:;]\d+")
_NUMBER = re.compile(r"([+-]?)([\d.,' ]*[\d.])(e[+-]?\d{1,3})? ?([a-z]*)")
_PLAIN = re.compile(r"\d+[.,]?\d*|[.,]\d+")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,' ])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_TWO_WAYS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_TIME_LIKE = re.compile(r"\d+(:\d\d){1,3}([.,;]\d+)?|\d+\.\d+( ?s)?|\d+ ?ms")
# Editing programs start their timelines at one hour.
_HOUR = 3600


@dataclass(frozen=True)
class NumberStyle:
    """What the mark means in `1.234` and `1,234`. One that is in neither field is ambiguous."""

    decimal: str = "."
    thousands: str = ""

    @classmethod
    def of(cls, texts: Iterable[str], usual: str) -> Self:
        """Judge by a table's other numbers. Where they are silent, `usual` is the decimal mark."""
        decimal, thousands, all_two_ways = set(), set(), True
        for text in filter(None, map(_tidy, texts)):
            number = _NUMBER.fullmatch(text)
            digits = number[2] if number else ""
            if _TWO_WAYS.fullmatch(digits):
                continue
            all_two_ways = False
            marks = set(digits) & {".", ","}
            if grouped := _GROUPED.fullmatch(digits):
                thousands.add(grouped[1])
                marks.discard(grouped[1])
            decimal |= marks
        if len(decimal) == 2 and usual != ".":
            decimal = set()
        elif all_two_ways and usual:
            # Three decimals throughout: the other reading has no event in the first 1,000 s.
            decimal = {".", ","}
        elif len(decimal) != 1:
            decimal = set(usual)
        return cls("".join(decimal - thousands), "".join(thousands - decimal))


_DECIMAL_POINT = NumberStyle()


def to_seconds(
    value: Any, name: str, unit: Decimal = SECOND, style: NumberStyle = _DECIMAL_POINT
) -> float:
    """A number or a written time, in seconds. `unit` is that of a bare number."""
    seconds = math.nan
    try:
        if isinstance(value, str):
            seconds = float(_written(_tidy(value), unit, style))
        elif isinstance(value, int | float) and not isinstance(value, bool):
            seconds = float(value) if unit is SECOND else float(Decimal(str(value)) * unit)
    except InputError as error:
        raise InputError(f"{name} is {shown(value)}, {error}") from None
    except (ArithmeticError, ValueError):
        pass
    if not math.isfinite(seconds):
        raise InputError(f"{name} is {shown(value)}, not a time such as 90.5, 1:30 or 0:01:30.500")
    return seconds


def _tidy(text: str) -> str:
    tidy = " ".join(text.lower().translate(_AS_ASCII).split())
    return tidy if len(tidy) <= _LONGEST else ""


def _written(text: str, unit: Decimal, style: NumberStyle) -> Decimal:
    """Decimal, so that `1:01.1` is exactly the float that `61.1` is."""
    if clock := _CLOCK.fullmatch(text):
        hours, minutes, seconds = (Decimal(part.replace(",", ".")) for part in clock.groups("0"))
        return 3600 * hours + 60 * minutes + seconds
    if _TIMECODE.fullmatch(text):
        raise InputError("a timecode whose frame rate is unknown; write hh:mm:ss.mmm")
    number = _NUMBER.fullmatch(text)
    if not number or (number[4] and number[4] not in UNITS):
        return Decimal("nan")
    sign, digits, exponent, own_unit = number.groups("")
    two_ways = None if exponent else _TWO_WAYS.fullmatch(digits)
    if two_ways and two_ways[1] not in style.decimal:
        whole, fraction = digits.replace(two_ways[1], ""), digits.replace(",", ".")
        if two_ways[1] not in style.thousands:
            raise InputError(f"which is ambiguous; write {whole} or {fraction}0")
        digits = whole
    elif not _PLAIN.fullmatch(digits):
        if not (grouped := _GROUPED.fullmatch(digits)):
            return Decimal("nan")
        digits = digits.replace(grouped[1], "")
    return Decimal(sign + digits.replace(",", ".") + exponent) * UNITS.get(own_unit, unit)


def video_time(
    value: Any, name: str, unit: Decimal = SECOND, style: NumberStyle = _DECIMAL_POINT
) -> float:
    """As `to_seconds`, for a time that must fit in a video."""
    seconds = to_seconds(value, name, unit, style)
    if abs(seconds) > MAX_VIDEO_SECONDS:
        raise InputError(
            f"{name} is {seconds:g} s, past the limit of {MAX_VIDEO_SECONDS // 3600} hours for a "
            "video. Is it in another unit? Name that with --time-unit, or a card's time_unit."
        )
    return seconds


def checked_text(sentence: Any, name: str) -> str:
    if not isinstance(sentence, str):
        raise InputError(f"the text of {name} is {shown(sentence)}, not a string")
    return sentence


def checked_event(start: Any, end: Any, sentence: Any, name: str, unit: Decimal = SECOND) -> Event:
    return Event(
        video_time(start, f"the start of {name}", unit),
        video_time(end, f"the end of {name}", unit),
        checked_text(sentence, name),
    )


def check_event_count(count: int, subject: str) -> None:
    if count > MAX_EVENTS_PER_VIDEO:
        raise InputError(f"{subject} has more than {MAX_EVENTS_PER_VIDEO:,} events, the limit")


def _is_outside(event: Event, duration: float) -> bool:
    """Published events often overrun their video a little, but never by its whole length."""
    return event.start > duration or event.end < 0 or 2 * duration < event.end < math.inf


def require_inside(subject: str, videos: Mapping[str, Annotation], advice: str) -> None:
    """Refuse events of which most fall outside their videos. `advice` says how to name a unit."""
    timed = [(id_, e, a.duration) for id_, a in videos.items() if a.duration for e in a.events]
    outside = [(id_, event, length) for id_, event, length in timed if _is_outside(event, length)]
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


def positive_number(value: Any) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        number = float(value.replace(",", ".") if isinstance(value, str) else value)
        return number if 1e-6 < number < 1e12 else None
    return None


def named_unit(file_format: FileFormat, own_rate: float | None = None) -> Decimal:
    """In seconds. `own_rate` is the frame rate that the file gives."""
    if file_format.time_unit != "frames":
        return UNITS[file_format.time_unit or "seconds"]
    return frame_length(file_format.frame_rate or own_rate)


def frame_length(rate: float | None) -> Decimal:
    if not rate:
        raise InputError(f"the times are in frames, but no frame rate is given. {NAME_UNIT}")
    return SECOND / Decimal(str(rate))


def with_fitting_duration(annotation: Annotation, unit: Decimal) -> Annotation:
    """A duration may be in seconds or in the events' unit: the shorter that holds the events.

    It must have been read in the smaller of the two units.
    """
    duration, events = annotation.duration, annotation.events
    if duration is None or unit == SECOND:
        return annotation
    fits = 2 * sum(_is_outside(event, duration) for event in events) <= len(events)
    return annotation if fits else Annotation(_scaled(duration, ratio(unit)), events)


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
    timed = [(_is_outside(s, end), _is_outside(f, end)) for s, f, end in events if end]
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
    unit = frame_length(frames.rate)
    events = tuple(
        Event(_scaled(e.start, unit), _scaled(e.end, unit), e.sentence) for e in annotation.events
    )
    counted = _scaled(frames.total, unit) if frames.total else None
    return Annotation(annotation.duration or counted, events)
