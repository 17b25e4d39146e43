"""One video's events as lines with no header: Audacity's labels, and lists of chapters."""

import re
from pathlib import Path

from densecue.errors import InputError
from densecue.formats.layouts import OPEN_END
from densecue.formats.problems import Problems, shown
from densecue.formats.times import check_event_count, checked_event
from densecue.schema import Event

_CLOCK = r"\d+:\d\d(?::\d\d)?(?:[.,]\d+)?"
_TIMED = re.compile(rf"^\d+[.,]\d|{_CLOCK}")
"""A line above the first event is a title, unless it has this."""
_LABEL = re.compile(r"(\d+[.,]\d+)\t(\d+[.,]\d+)(?:\t([^\t]*))?")
_CHAPTER = re.compile(
    rf"(?:[-*•] |\d+\. )?[(\[]?({_CLOCK})(?:(?: ?[-–—] ?|\s)({_CLOCK}))?[)\]]?:?\s+"
    r"(?:[-–—|:] +)?([^\t]+)"
)


def _lines(text: str) -> list[tuple[int, str]]:
    # Audacity writes a label's range of frequencies on a line that starts with a backslash.
    lines = ((number, line.strip()) for number, line in enumerate(text.split("\n"), 1))
    return [(number, line) for number, line in lines if line and not line.startswith(("\\", "#"))]


def _match(line: str) -> re.Match[str] | None:
    return _LABEL.fullmatch(line) or _CHAPTER.fullmatch(line)


def is_label_list(head: str) -> bool:
    fits = [bool(_match(line)) for _, line in _lines(head)]
    return any(fits) and 2 * sum(fits) >= len(fits)


def label_events(text: str, path: Path) -> tuple[Event, ...]:
    """A chapter with no end lasts until the next, and the last until the video ends."""
    events: list[Event] = []
    problems = Problems(path)
    for number, line in _lines(text):
        with problems.at(f"line {number}"):
            if match := _match(line):
                # No mark here groups thousands.
                start, end = ((time or "").replace(",", ".") for time in match.groups()[:2])
                event = checked_event(start, end or 0, (match[3] or "").strip(), "the event")
                if events and events[-1].end == OPEN_END:
                    events[-1] = _ended(events[-1], event.start)
                events.append(event if end else Event(event.start, OPEN_END, event.sentence))
            elif events or _TIMED.search(line):
                raise InputError(f"expected a line such as '1:30 Chop', not {shown(line)}")
        check_event_count(len(events), str(path))
    problems.raise_any()
    return tuple(events)


def _ended(chapter: Event, end: float) -> Event:
    if end < chapter.start:
        raise InputError("it starts before the chapter above it; a list holds one video's")
    return Event(chapter.start, end, chapter.sentence)
