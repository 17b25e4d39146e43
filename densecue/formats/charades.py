"""Charades-STA's text: `ID START END##sentence`, one event a line."""

import re
from collections import defaultdict
from decimal import Decimal
from pathlib import Path

from densecue.errors import InputError
from densecue.formats.problems import Problems, shown
from densecue.formats.times import SECOND, check_event_count, checked_event
from densecue.schema import Annotation, Event

_HEAD = re.compile(r"\s[\d.,:+-]+\s+[\d.,:+-]+\s*$")


def is_charades(line: str) -> bool:
    head, mark, _ = line.partition("##")
    return bool(mark and _HEAD.search(head))


def charades_annotations(text: str, path: Path, unit: Decimal = SECOND) -> dict[str, Annotation]:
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
