"""Refuse a column that was taken for its name, where its cells show that it is something else."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

from densecue.errors import InputError
from densecue.formats.advice import name_columns
from densecue.formats.cells import Cell
from densecue.formats.columns import Column, plain_name
from densecue.formats.problems import shown
from densecue.schema import Event

# Tools give these names to the rows' own ids as well.
_VAGUE_IDS = ("id", "name", "clip", "clipid", "clipname")
_WORDS = re.compile(r"[^\W\d_]{2}")


def check_video_column(
    header: Sequence[Cell], column: Column, videos: Sequence[str], events: Sequence[Event]
) -> None:
    name = header[column.index]
    if column.is_named or plain_name(name) not in _VAGUE_IDS or len(set(videos)) < len(videos):
        return
    numbers = [int(video) for video in videos if re.fullmatch("[0-9]{1,9}", video)]
    counts = len(numbers) == len(videos) > 1 and all(a + 1 == b for a, b in pairwise(numbers))
    follow_on = len(events) > 2 and all(a.start < a.end <= b.start for a, b in pairwise(events))
    if counts or follow_on:
        raise InputError(
            f"the column {shown(name)} seems to name the rows and not their videos, so each row "
            f"would become a video. {name_columns('video')}"
        )


def check_caption_column(
    header: Sequence[Cell],
    columns: Mapping[str, Column],
    videos: Sequence[str],
    rows: Sequence[Sequence[Cell]],
) -> None:
    """A description of the whole video, or a class's number, is no caption beside real ones."""
    column = columns["caption"]
    name = header[column.index]
    if column.is_named or plain_name(name).startswith(("caption", "sentence")):
        return

    def cells(index: int) -> list[Cell]:
        return [row[index] if index < len(row) else "" for row in rows]

    def varies(index: int) -> bool:
        by_video = defaultdict(set)
        for video, cell in zip(videos, cells(index), strict=True):
            by_video[video].add(cell)
        return any(len(values) > 1 for values in by_video.values())

    has_letters = any(isinstance(c, str) and re.search(r"[^\W\d_]", c) for c in cells(column.index))
    if has_letters and varies(column.index):
        return
    taken = {other.index for other in columns.values()}
    for index, other in enumerate(header):
        if index not in taken and _are_words(cells(index)) and (varies(index) or not has_letters):
            doubt = "is the same on all of a video's rows" if has_letters else "holds no words"
            raise InputError(
                f"the column {shown(name)} {doubt}, so the captions may be in another, such as "
                f"{shown(other)}. {name_columns('caption')}"
            )


def _are_words(cells: Sequence[Cell]) -> bool:
    """Unlike ids, which have digits and no spaces."""
    texts = (cell for cell in cells if isinstance(cell, str) and _WORDS.search(cell))
    words = [text for text in texts if " " in text or not re.search(r"\d", text)]
    return 2 * sum(text.lower() not in ("true", "false") for text in words) > len(cells)
