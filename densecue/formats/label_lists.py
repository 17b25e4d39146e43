"""Events as lines with no header: Charades-STA, Audacity's labels and lists of chapters."""

import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from densecue.errors import InputError
from densecue.formats.columns import HEADER_SEARCH_ROWS
from densecue.formats.layouts import OPEN_END
from densecue.formats.text import Problems, shown
from densecue.formats.times import check_event_count, checked_event, video_time
from densecue.schema import Annotation, Event

_CHARADES_TIMES = re.compile(r"\s[\d.,:+-]+\s+[\d.,:+-]+\s*$")
_CLOCK = r"\d+:\d\d(?::\d\d)?(?:[.,]\d+)?"
_TIMED = re.compile(rf"^\d+[.,]\d|{_CLOCK}")
"""A line above the first event is a title, unless it has this."""
_LABEL = re.compile(r"(\d+[.,]\d+)(\t\d+[.,]\d+(?:\t[^\t]*)?)")
_CHAPTER = re.compile(rf"(?:[-*•] |\d+\. )?[(\[]?({_CLOCK})(?![.,:]?\d)(.+)")
_LEAD = re.compile(r"[)\]]?:?\s+(?:[-–—|:] +)?")
"""What stands between a time and its title."""
# A second time follows a sign, a short word or a space. With "am" or "pm" it is the title's.
_SECOND_TIME = re.compile(
    rf"(?:(?P<sign>\t|[)\]]? *(?:[^\w\s]{{1,3}}|to) *)|\s+(?:[^\W\d]{{1,5}} )?)[(\[]?"
    rf"(?P<end>{_CLOCK}|(?<=\t)\d+[.,]\d+)(?! ?[ap]\.?m\b)(?:{_LEAD.pattern}(?P<title>[^\t]*))?",
    re.IGNORECASE,
)


def is_charades(head: str) -> bool:
    """Judged by the start of a file."""
    lines = (line.partition("##") for line in head.lstrip().split("\n")[:HEADER_SEARCH_ROWS])
    return any(mark and _CHARADES_TIMES.search(fields) for fields, mark, _ in lines)


def charades_annotations(text: str, path: Path, unit: Decimal) -> dict[str, Annotation]:
    events: dict[str, list[Event]] = defaultdict(list)
    problems = Problems(path)
    for number, line in enumerate(text.split("\n"), 1):
        head, mark, sentence = line.partition("##")
        # A title has no mark, and does not end in a time as a damaged event's head would.
        is_title = not events and not mark and not re.search(r"\s[\d.]+\s+[\d.]+(\s|#|$)", line)
        if not line.strip() or line.lstrip().startswith("#") or is_title:
            continue
        with problems.at(f"line {number}"):
            if not mark or len(fields := head.strip().rsplit(maxsplit=2)) != 3:
                raise InputError(f"expected ID START END##sentence, not {shown(line)}")
            video_id, start, end = fields
            events[video_id].append(checked_event(start, end, sentence.strip(), "the event", unit))
            check_event_count(len(events[video_id]), f"video {video_id}")
    problems.raise_any()
    return {video_id: Annotation(None, tuple(found)) for video_id, found in events.items()}


class _Line(NamedTuple):
    number: int
    start: float
    rest: str
    ranged: Event | None
    """The event, if a second time on the line is its end."""
    has_sign: bool


def _lines(text: str) -> list[tuple[int, str]]:
    # Audacity writes a label's range of frequencies on a line that starts with a backslash.
    lines = enumerate(map(str.strip, text.replace("\xa0", " ").split("\n")), 1)
    return [(number, line) for number, line in lines if line and not line.startswith(("\\", "#"))]


def _match(line: str) -> re.Match[str] | None:
    match = _LABEL.fullmatch(line) or _CHAPTER.fullmatch(line)
    rest = match[2] if match else ""
    is_titled = (lead := _LEAD.match(rest)) and "\t" not in rest[lead.end() :]
    return match if is_titled or _SECOND_TIME.fullmatch(rest) else None


def is_label_list(head: str) -> bool:
    fits = [bool(_match(line)) for _, line in _lines(head)]
    return any(fits) and 2 * sum(fits) >= len(fits)


def label_events(text: str, path: Path) -> tuple[Event, ...]:
    """A chapter with no end lasts until the next, and the last until the video ends."""
    lines: list[_Line] = []
    problems = Problems(path)
    for number, written in _lines(text):
        with problems.at(f"line {number}"):
            if match := _match(written):
                lines.append(_line(number, match[1], match[2]))
            elif lines or _TIMED.search(written):
                raise InputError(f"expected a line such as '1:30 Chop', not {shown(written)}")
    problems.raise_any()
    check_event_count(len(lines), str(path))
    limits = [*(line.start for line in lines[1:]), OPEN_END]
    events, has_ends = [], _has_ends(lines, limits, path)
    for line, limit in zip(lines, limits, strict=False):
        if line.ranged and has_ends:
            events.append(line.ranged)
        elif limit < line.start:
            cause = "the next starts before the chapter above it; a list holds one video's"
            raise InputError(f"{path}: line {line.number}: {cause}")
        else:
            events.append(Event(line.start, limit, _LEAD.sub("", line.rest, count=1)))
    return tuple(events)


def _line(number: int, time: str, rest: str) -> _Line:
    # No mark here groups thousands.
    start = video_time(time.replace(",", "."), "the start")
    if not (second := _SECOND_TIME.fullmatch(rest)):
        return _Line(number, start, rest, None, False)
    end = video_time(second["end"].replace(",", "."), "the end")
    event = Event(start, end, (second["title"] or "").strip())
    return _Line(number, start, rest, event, bool(second["sign"]))


def _has_ends(lines: Sequence[_Line], limits: Sequence[float], path: Path) -> bool:
    """Whether second times are ends, or open titles as in `0:45 6:30 alarm`."""
    timed = [(n, n.ranged, limit) for n, limit in zip(lines, limits, strict=False) if n.ranged]
    # In `0:00 - Intro`, the dash leads to the title.
    is_dashed = any(not line.ranged and re.match(r"\s[-–—|:] ", line.rest) for line in lines)
    if all(line.has_sign for line, _, _ in timed) and not is_dashed:
        return True
    fits = [event.start <= event.end <= limit for _, event, limit in timed]
    if len(timed) == len(lines) and all(fits):
        return True
    # Nothing bounds the last chapter, so it counts only where no other has a second time.
    telling = fits[:-1] if lines[-1].ranged and len(fits) > 1 else fits
    if len(timed) < len(lines) and not any(telling):
        return False
    raise InputError(
        f"{path}: line {timed[0][0].number}: the second time may be the chapter's end or a part of "
        "its title. Write every line as '0:45 - 2:10 Title'."
    )
