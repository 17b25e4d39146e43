"""Files that list captions for a caption store, or the videos of a hidden test set."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from densecue.config.file_format import AS_FOUND
from densecue.errors import InputError
from densecue.formats.annotations import open_events, read_annotation_sets
from densecue.formats.columns import SYNONYMS, plain_name
from densecue.formats.layouts import is_listed_layout
from densecue.formats.text import limited_json, prefixed, read_text, shown
from densecue.formats.times import video_time
from densecue.schema import valid_text

_EXPECTED = "Give JSON of {id: duration}, a list of ids, or a table with the header video,duration"


def read_captions(path: Path) -> list[tuple[str, str]]:
    """Pairs of a video id, empty where the file has none, and a caption.

    Takes `.txt` with a caption a line, `.tsv` with the caption first (CC3M), `.json` with a list
    of captions or COCO's layout, and any annotation file.
    """
    captions = _bare_captions(path)
    if captions is None:
        videos = (video for videos in read_annotation_sets(path) for video in videos.items())
        pairs = [(id_, event.sentence) for id_, video in videos for event in video.events]
    else:
        pairs = [("", caption) for caption in captions]
    pairs = [(owner, " ".join(valid_text(text).split())) for owner, text in pairs if text.strip()]
    if not pairs:
        raise InputError(f"{path} holds no caption")
    return pairs


def _bare_captions(path: Path) -> list[str] | None:
    """None for annotations, whose ids are needed to keep held-out videos out of the store."""
    suffix = path.suffix.lower()
    if suffix not in (".json", ".txt", ".tsv"):
        return None
    file = open_events(path, AS_FOUND)
    if file.has_header or file.is_charades:
        return None
    if file.text and suffix != ".json":
        return [line.split("\t")[0] if suffix == ".tsv" else line for line in file.text.split("\n")]
    if any(table.is_json for table in file.tables):
        raise InputError(f"{path} lists objects that are neither captions as strings nor events")
    content = limited_json(file.text, str(path)) if file.text else file.json
    if isinstance(content, dict) and isinstance(content.get("annotations"), list):
        content = [e.get("caption") if isinstance(e, dict) else e for e in content["annotations"]]
    if not isinstance(content, list) or is_listed_layout(file.json):
        return None
    for number, caption in enumerate(content, 1):
        if not isinstance(caption, str):
            raise InputError(f"{path}: caption {number} is {shown(caption)}, not a string")
    return content


def read_video_list(path: Path, subset: str | None = None) -> dict[str, float | None]:
    text = read_text(path)
    is_json = text.lstrip().startswith(("{", "["))
    entries = _in_json(limited_json(text, str(path)), subset) if is_json else _in_table(text)
    videos: dict[str, float | None] = {}
    with prefixed(f"{path}: "):
        if subset and not is_json:
            raise InputError(f"#{subset} is for JSON whose videos each name a subset")
        for video_id, written in entries:
            if isinstance(video_id, bool) or not isinstance(video_id, str | int) or video_id == "":
                raise InputError(f"{shown(video_id)} is no video's id. {_EXPECTED}")
            name = f"the duration of {video_id}"
            duration = None if written in (None, "") else video_time(written, name)
            if videos.setdefault(str(video_id), duration) != duration:
                raise InputError(f"{video_id} is listed with two durations")
    if not videos:
        raise InputError(f"{path} lists no video{f' of {subset}' if subset else ''}. {_EXPECTED}")
    return videos


def _in_json(content: Any, subset: str | None) -> Iterator[tuple[Any, Any]]:
    if isinstance(content, list):
        content = ((video_id, {}) for video_id in content)
    else:
        videos = content.get("database", content)
        content = videos.items() if isinstance(videos, dict) else ()
    for video_id, entry in content:
        details = entry if isinstance(entry, dict) else {"duration": entry}
        if subset in (None, details.get("subset")):
            yield video_id, details.get("duration")


def _in_table(text: str) -> Iterator[tuple[Any, Any]]:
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
