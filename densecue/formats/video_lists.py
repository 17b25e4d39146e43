"""The videos of a hidden test set: their ids and, where the file has them, their durations."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from densecue.errors import InputError
from densecue.formats.columns import SYNONYMS, plain_name
from densecue.formats.problems import shown
from densecue.formats.text import limited_json, read_text
from densecue.formats.times import video_time

_EXPECTED = "Give JSON of {id: duration}, a list of ids, or a table with the header video,duration"


def read_video_list(path: Path, subset: str | None = None) -> dict[str, float | None]:
    text = read_text(path)
    is_json = text.lstrip().startswith(("{", "["))
    entries = _json(limited_json(text, str(path)), subset) if is_json else _table(text)
    videos: dict[str, float | None] = {}
    try:
        if subset and not is_json:
            raise InputError(f"#{subset} is for JSON whose videos each name a subset")
        for video_id, written in entries:
            if isinstance(video_id, bool) or not isinstance(video_id, str | int) or video_id == "":
                raise InputError(f"{shown(video_id)} is no video's id. {_EXPECTED}")
            name = f"the duration of {video_id}"
            duration = None if written in (None, "") else video_time(written, name)
            if videos.setdefault(str(video_id), duration) != duration:
                raise InputError(f"{video_id} is listed with two durations")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not videos:
        raise InputError(f"{path} lists no video{f' of {subset}' if subset else ''}. {_EXPECTED}")
    return videos


def _json(content: Any, subset: str | None) -> Iterator[tuple[Any, Any]]:
    if isinstance(content, list):
        content = ((video_id, {}) for video_id in content)
    else:
        videos = content.get("database", content)
        content = videos.items() if isinstance(videos, dict) else ()
    for video_id, entry in content:
        details = entry if isinstance(entry, dict) else {"duration": entry}
        if subset in (None, details.get("subset")):
            yield video_id, details.get("duration")


def _table(text: str) -> Iterator[tuple[Any, Any]]:
    lines = text.strip()
    delimiter = max(",;\t", key=lines.partition("\n")[0].count)
    cells = csv.reader(io.StringIO(lines), delimiter=delimiter, skipinitialspace=True)
    rows = [[cell.strip() for cell in row] for row in cells if any(map(str.strip, row))]
    header = rows[0] if rows else []
    video, duration = _column(header, "video"), _column(header, "duration")
    if video is None and len(header) <= 1:
        rows, video = [header, *rows], 0  # An id on each line, with no header.
    elif video is None or (duration is None and len(header) > 1):
        raise InputError(f"its header is {', '.join(map(shown, header[:20]))}. {_EXPECTED}")
    for row in rows[1:]:
        if len(row) != len(header):
            raise InputError(f"the row of {shown(row[0])} has {len(row)} cells, not {len(header)}")
        yield row[video], None if duration is None else row[duration]


def _column(header: list[str], role: str) -> int | None:
    names = [plain_name(cell) for cell in header]
    wanted = (name for rank in SYNONYMS[role] for name in rank.split())
    return next((names.index(name) for name in wanted if name in names), None)
