"""Events as subtitle files. A caption stays text: no player may take any of it for markup."""

import html
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from densecue.data.cleaning import valid_text
from densecue.data.predictions import write_predictions
from densecue.files import atomic_file
from densecue.schema import Event

# SRT has no escapes, so what players read as tags or styles becomes its full-width twin.
_SRT_SAFE = str.maketrans("<>{}\\", "＜＞｛｝＼")


def write_events(path: Path, form: str, video_id: str, events: Sequence[Event]) -> None:
    if form == "json":
        write_predictions(path, {video_id: events})
        return
    with atomic_file(path) as scratch:
        scratch.write_text(webvtt(events) if form == "vtt" else srt(events), encoding="utf-8")


def webvtt(events: Sequence[Event]) -> str:
    cues = (f"{span}\n{html.escape(text, quote=False)}\n" for span, text in _cues(events, "."))
    return "\n".join(["WEBVTT\n", *cues])


def srt(events: Sequence[Event]) -> str:
    cues = enumerate(_cues(events, ","), 1)
    return "".join(f"{n}\n{span}\n{text.translate(_SRT_SAFE)}\n\n" for n, (span, text) in cues)


def _cues(events: Sequence[Event], point: str) -> Iterator[tuple[str, str]]:
    for event in sorted(events, key=lambda event: (event.start, event.end)):
        # One line, since a blank one would end the cue.
        text = " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", valid_text(event.sentence)).split())
        start = max(0, round(event.start * 1000))
        end = max(start + 1, round(event.end * 1000))
        if text:
            yield f"{_clock(start, point)} --> {_clock(end, point)}", text


def _clock(milliseconds: int, point: str) -> str:
    seconds, rest = divmod(milliseconds, 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{rest:03}"
