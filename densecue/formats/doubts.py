"""Refuse a column that was taken for its name, where its cells show that it is something else."""

import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from itertools import pairwise

from densecue.errors import InputError
from densecue.formats.advice import name_columns
from densecue.formats.cells import Cell, cell_at
from densecue.formats.columns import Column, plain_name
from densecue.formats.problems import shown
from densecue.schema import Event

# Tools give these names to the rows' own ids as well.
_VAGUE_IDS = ("id", "name", "clip", "clipid", "clipname")


def check_video_column(column: Column, videos: Sequence[str], events: Sequence[Event]) -> None:
    is_vague = not column.is_named and plain_name(column.title) in _VAGUE_IDS
    numbers = [int(video) for video in videos if re.fullmatch("[0-9]{1,9}", video)]
    counts = len(numbers) == len(videos) > 1 and all(a + 1 == b for a, b in pairwise(numbers))
    follow_on = len(events) > 2 and all(a.start < a.end <= b.start for a, b in pairwise(events))
    if is_vague and len(set(videos)) == len(videos) and (counts or follow_on):
        raise InputError(
            f"the column {shown(column.title)} seems to name the rows and not their videos, so "
            f"each row would become a video. {name_columns('video')}"
        )


def check_length_column(column: Column, videos: Sequence[str], events: Sequence[Event]) -> None:
    """A duration that stands in for the end may be the whole video's."""
    lengths = {(video, round(e.end - e.start, 6)) for video, e in zip(videos, events, strict=True)}
    holds_starts = bool(events) and all(event.start < event.end - event.start for event in events)
    if column.is_length and not column.is_named and holds_starts and len(lengths) == len({*videos}):
        raise InputError(
            f"there is no end column, and {shown(column.title)} may be the length of the video. "
            f"If it is that of the event, name it as the end. {name_columns('end')}"
        )


def check_whole_minutes(times: Sequence[Cell]) -> None:
    seconds = [time.total_seconds() for time in times if isinstance(time, timedelta)]
    if any(seconds) and not any(time % 60 for time in seconds):
        raise InputError(
            f"every time is a whole minute, up to {timedelta(seconds=max(seconds))}. Excel takes a "
            "typed 1:30 for an hour and a half; for minutes and seconds, type 0:01:30. If the "
            "times are right, say --time-unit seconds (in a card: time_unit)."
        )


def check_caption_column(
    header: Sequence[Cell],
    columns: Mapping[str, Column],
    videos: Sequence[str],
    rows: Sequence[Sequence[Cell]],
) -> None:
    """A description of the whole video, or a class's number, is no caption beside real ones."""

    def varies(cells: Sequence[Cell]) -> bool:
        return len(set(zip(videos, cells, strict=True))) > len(set(videos))

    column, taken = columns["caption"], {other.place for other in columns.values()}
    captions = [cell_at(row, column.place) for row in rows]
    has_letters = any(isinstance(c, str) and re.search(r"[^\W\d_]", c) for c in captions)
    is_certain = column.is_named or plain_name(column.title).startswith(("caption", "sentence"))
    if is_certain or (has_letters and varies(captions)):
        return
    for place, other in enumerate(header):
        cells = [cell_at(row, place) for row in rows]
        if place not in taken and _are_words(cells) and (varies(cells) or not has_letters):
            doubt = "is the same on all of a video's rows" if has_letters else "holds no words"
            raise InputError(
                f"the column {shown(column.title)} {doubt}, so the captions may be in another, "
                f"such as {shown(other)}. {name_columns('caption')}"
            )


def _are_words(cells: Sequence[Cell]) -> bool:
    """Unlike ids, which have digits and no spaces."""
    texts = (cell for cell in cells if isinstance(cell, str) and re.search(r"[^\W\d_]{2}", cell))
    words = [text for text in texts if " " in text or not re.search(r"\d", text)]
    return 2 * sum(text.lower() not in ("true", "false") for text in words) > len(cells)
