"""Read annotations and transcripts as published: nothing is clipped or dropped."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from densecue.data.formats.charades import charades_annotations, is_charades
from densecue.data.formats.delimited import delimited_table
from densecue.data.formats.layouts import OPEN_END, json_annotations, require_subset, transcripts
from densecue.data.formats.table import HEADER_SEARCH_ROWS, is_header, table_annotations
from densecue.data.formats.text import decode, limited_json, read_file
from densecue.data.formats.times import checked_event
from densecue.data.formats.workbook import workbook_tables
from densecue.data.subtitles import (
    SUBTITLE_SUFFIXES,
    is_subtitles,
    parse_subtitles,
    read_subtitle_folder,
)
from densecue.errors import InputError
from densecue.schema import Annotation, Event

__all__ = [
    "OPEN_END",
    "annotations_to_json",
    "checked_event",
    "path_and_subset",
    "read_annotation_sets",
    "read_annotations",
    "read_speech",
    "with_duration",
]

_ZIP, _OLD_OFFICE, _PICKLE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x80"
_HEAD = 2**14
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[\[{\]])')
_LANGUAGE = re.compile(r"\.[a-z]{2}(-[A-Za-z]{2,4})?$")


def read_annotation_sets(path: Path, subset: str | None = None) -> list[dict[str, Annotation]]:
    """Read any annotation file, or a folder of subtitles: one mapping for each annotation set.

    The content decides the format. `subset` picks YouCook2's subset, or a table's split or sheet.

    ViTT gives no duration, so its last events end at `OPEN_END`, which is infinity. Pass each
    annotation through `with_duration` once its video's duration is known, before storing it.
    """
    if os.path.isdir(path):
        require_subset(path, subset)
        return [{id_: Annotation(None, cues) for id_, cues in read_subtitle_folder(path).items()}]
    content = read_file(path)
    if content.startswith(_OLD_OFFICE):
        raise InputError(f"{path} is an .xls or encrypted workbook; save it as plain .xlsx or CSV")
    if content.startswith(_ZIP):
        return [table_annotations(workbook_tables(content, path), path, subset)]
    return _from_text(decode(content, path), path, subset)


def _from_text(text: str, path: Path, subset: str | None) -> list[dict[str, Annotation]]:
    head, suffix = text[:_HEAD].lstrip(), path.suffix.lower()
    if not text.strip():
        raise InputError(f"{path} is empty")
    if _JSON.match(head):
        return json_annotations(text, path, subset)
    table = delimited_table(text, path)
    if not is_header(table.header):
        if any(map(is_charades, head.split("\n")[:HEADER_SEARCH_ROWS])):
            require_subset(path, subset)
            return [charades_annotations(text, path)]
        if is_subtitles(head) or suffix in SUBTITLE_SUFFIXES:
            require_subset(path, subset)
            return [{path.stem: Annotation(None, parse_subtitles(text, path))}]
        if suffix in (".json", ".jsonl"):
            return json_annotations(text, path, subset)
    return [table_annotations([table], path, subset)]


def path_and_subset(name: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """Take `FILE#SUBSET` apart, unless a file has that very name."""
    file, mark, subset = os.fspath(name).rpartition("#")
    if mark and not os.path.exists(name) and os.path.exists(file):
        return Path(file), subset or None
    return Path(name), None


def read_annotations(path: Path, subset: str | None = None) -> dict[str, Annotation]:
    """The first annotation set, which has every video."""
    return read_annotation_sets(path, subset)[0]


def with_duration(annotation: Annotation, duration: float) -> Annotation:
    """End an open event with its video. Any other annotation comes back as it is."""
    if all(event.end != OPEN_END for event in annotation.events):
        return annotation
    events = (
        Event(e.start, max(e.start, duration), e.sentence) if e.end == OPEN_END else e
        for e in annotation.events
    )
    return Annotation(duration, tuple(events))


def read_speech(path: Path) -> dict[str, tuple[Event, ...]]:
    """Read `{id: {start, end, text}}` from JSON or a pickle, or subtitles: a file or a folder."""
    if os.path.isdir(path):
        return _without_languages(read_subtitle_folder(path), path)
    content, suffix = read_file(path), path.suffix.lower()
    if content.startswith(_PICKLE) or suffix in (".pkl", ".pickle"):
        return transcripts(_unpickled(content, path), path)
    text = decode(content, path)
    if not _JSON.match(text) and (suffix in SUBTITLE_SUFFIXES or is_subtitles(text[:_HEAD])):
        return _without_languages({path.stem: parse_subtitles(text, path)}, path)
    return transcripts(limited_json(text, str(path)), path)


def _unpickled(content: bytes, path: Path) -> Any:
    from densecue.data.formats.plain_pickle import load_plain_data

    data = load_plain_data(content, path)
    # A pickle can name one long list many times over, and so unpack to any size.
    entries = data.values() if isinstance(data, dict) else ()
    texts = (entry.get("text") for entry in entries if isinstance(entry, dict))
    if sum(len(lines) for lines in texts if isinstance(lines, list)) > len(content):
        raise InputError(f"{path} repeats its transcripts: it has more lines than bytes")
    return data


def _without_languages(
    speech: dict[str, tuple[Event, ...]], path: Path
) -> dict[str, tuple[Event, ...]]:
    """Downloaders name subtitles `clip.en.vtt`. They serve `clip`, unless it has its own."""
    plain = {name: id_ for name in speech if (id_ := _LANGUAGE.sub("", name)) not in speech}
    for video_id, count in Counter(plain.values()).items():
        if count > 1:
            raise InputError(f"{path} has subtitles for {video_id} in {count} languages; keep one")
    return speech | {video_id: speech[name] for name, video_id in plain.items()}


def annotations_to_json(annotations: Mapping[str, Annotation]) -> dict[str, Any]:
    return {
        video_id: {
            "duration": annotation.duration,
            "timestamps": [
                [event.start, None if event.end == OPEN_END else event.end]
                for event in annotation.events
            ],
            "sentences": [event.sentence for event in annotation.events],
        }
        for video_id, annotation in annotations.items()
    }
