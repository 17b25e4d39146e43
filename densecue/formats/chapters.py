"""Events as chapters, which follow each other with no gap: for YouTube, and for FFmpeg."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import count, groupby, pairwise

from densecue.errors import InputError
from densecue.formats.text import one_line
from densecue.schema import Event

# YouTube's rules for chapters, and the limit of the description that holds them.
_FEWEST, _SHORTEST_SECONDS, _MOST_BYTES = 3, 10, 5000
_REFUSED_BY_YOUTUBE = str.maketrans("<>", "＜＞")


def chapters(events: Sequence[Event], duration: float, shortest: float) -> list[Event]:
    """As many as can last `shortest` seconds. Each is titled by the event that fills most of it."""
    titled = [replace(e, sentence=line) for e in events if (line := one_line(e.sentence))]
    starts = [0.0]
    # The first event's chapter takes the time before it too.
    for start in sorted(event.start for event in titled)[1:]:
        if starts[-1] + shortest <= start <= duration - shortest:
            starts.append(start)

    def title(span: tuple[float, float]) -> str:
        def fit(event: Event) -> tuple[float, float]:
            return min(event.end, span[1]) - max(event.start, span[0]), event.start - event.end

        return max(titled, key=fit).sentence

    runs = groupby(pairwise([*starts, duration]) if titled else (), title)
    return [Event((spans := list(run))[0][0], spans[-1][1], text) for text, run in runs]


def youtube_chapters(events: Sequence[Event], duration: float) -> str:
    in_seconds = [replace(event, start=round(event.start)) for event in events]
    # Too many for a description become fewer and longer.
    for shortest in count(_SHORTEST_SECONDS, 5):
        found = chapters(in_seconds, duration, shortest)
        text = "".join(f"{_clock(c.start)} {c.sentence}\n" for c in found)
        if len((text := text.translate(_REFUSED_BY_YOUTUBE)).encode()) <= _MOST_BYTES:
            break
    if len(found) < _FEWEST:
        raise InputError(
            f"YouTube needs {_FEWEST} chapters of {_SHORTEST_SECONDS} s or more, and the "
            f"{len(events)} events of these {duration:.0f} s make {len(found)}. "
            "--format ffmetadata has no such rule."
        )
    return text


def _clock(seconds: float) -> str:
    return re.sub("^0:0?", "", str(timedelta(seconds=round(seconds))))


def ffmetadata(events: Sequence[Event], duration: float) -> str:
    lines = [";FFMETADATA1"]
    for chapter in chapters(events, duration, shortest=1):
        title = re.sub(r"[=;#\\]", r"\\\g<0>", chapter.sentence)
        # FFmpeg takes a line's last backslash for the line break's escape, even if it is doubled.
        title += " " if title.endswith("\\") else ""
        times = f"START={round(1000 * chapter.start)}", f"END={round(1000 * chapter.end)}"
        lines += ["[CHAPTER]", "TIMEBASE=1/1000", *times, f"title={title}"]
    return "".join(f"{line}\n" for line in lines)
