"""Times as people write them: `90.5`, `90,5`, `90.5 s`, `1:30.5` and `00:01:30,500`."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self

from densecue.errors import InputError
from densecue.formats.limits import MAX_EVENTS_PER_VIDEO, MAX_VIDEO_SECONDS
from densecue.formats.problems import shown
from densecue.schema import Event

SECOND, MILLISECOND = Decimal(1), Decimal("0.001")
UNITS = {
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), MILLISECOND),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), SECOND),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), Decimal(60)),
}

_LONGEST = 64
_AS_ASCII = str.maketrans("−’０１２３４５６７８９．，：", "-'0123456789.,:")
_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:[.,]\d+)?)")
_TIMECODE = re.compile(r"\d+:\d+:\d+[:;]\d+")
_NUMBER = re.compile(r"([+-]?)([\d.,' ]*[\d.])(e[+-]?\d{1,3})? ?([a-z]*)")
_PLAIN = re.compile(r"\d+[.,]?\d*|[.,]\d+")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,' ])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_TWO_WAYS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")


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
