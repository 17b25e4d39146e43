"""Tell a file of annotations or speech by its content, and read it as published."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from densecue.config.file_format import AS_FOUND, FileFormat
from densecue.errors import InputError
from densecue.files import read_bytes
from densecue.formats.columns import HEADER_SEARCH_ROWS, REQUIRED, Table, is_header, roles_named
from densecue.formats.label_lists import (
    charades_annotations,
    is_charades,
    is_label_list,
    label_events,
)
from densecue.formats.layouts import (
    OPEN_END,
    is_listed_layout,
    is_transcript,
    layout_annotations,
    parse_json_or_lines,
    require_subset,
    transcripts,
)
from densecue.formats.subtitles import (
    SUBTITLE_SUFFIXES,
    has_subtitles,
    is_ass,
    is_subtitles,
    parse_subtitles,
    read_subtitle_folder,
    untagged,
)
from densecue.formats.table import table_annotations
from densecue.formats.table_files import (
    delimited_table,
    is_records,
    is_whisper_tsv,
    of_one_video,
    records_table,
    whisper_segments,
    workbook_tables,
)
from densecue.formats.text import (
    MAX_FILE_BYTES,
    NAME_UNIT,
    decode,
    limited_json,
    name_columns,
    read_text,
)
from densecue.formats.times import named_unit, require_captions, require_forward, require_inside
from densecue.schema import Annotation, Event

_ZIP, _OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_HEAD = 2**14
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[\[{\]])')


class AnnotationFile(NamedTuple):
    sets: list[dict[str, Annotation]]
    columns: list[str]
    """A line for each table that says which columns were taken."""


@dataclass
class EventFile:
    """A file, opened as far as it takes to tell its format."""

    path: Path
    format: FileFormat
    text: str = ""
    json: Any = None
    tables: Sequence[Table] = ()
    is_whisper: bool = False

    @property
    def has_header(self) -> bool:
        return any(is_header(table.header, self.format.columns) for table in self.tables)

    @property
    def lacks_only_video(self) -> bool:
        found = (roles_named(table.header, self.format.columns) for table in self.tables)
        return not self.has_header and set(REQUIRED) - {"video"} in found

    @property
    def is_subtitles(self) -> bool:
        if not self.text or self.has_header or self._is_charades:
            return False
        return self.path.suffix.lower() in SUBTITLE_SUFFIXES or is_subtitles(self.text[:_HEAD])

    @property
    def _is_charades(self) -> bool:
        return any(map(is_charades, self.text[:_HEAD].lstrip().split("\n")[:HEADER_SEARCH_ROWS]))

    def read(self, subset: str | None = None) -> AnnotationFile:
        path, columns = self.path, list[str]()
        if self.json is not None and not self.tables:
            sets = layout_annotations(self.json, path, subset, self.format)
        elif self.text and not self.has_header and (videos := self._from_lines()):
            require_subset(path, subset)
            sets = [videos]
        else:
            videos, columns = table_annotations(self.tables, path, subset, self.format)
            sets = [videos]
        events = [event for video in sets[0].values() for event in video.events]
        require_captions(str(path), events, name_columns("caption"))
        require_forward(str(path), events)
        return AnnotationFile(sets, columns)

    def _from_lines(self) -> dict[str, Annotation] | None:
        path, text = self.path, self.text
        if not text.strip():
            raise InputError(f"{path} is empty")
        if self._is_charades:
            return charades_annotations(text, path, named_unit(self.format))
        if self.is_subtitles:
            return {untagged(path.stem): Annotation(None, parse_subtitles(text, path))}
        if is_label_list(text[:_HEAD]) and not self.lacks_only_video:
            return {path.stem: Annotation(None, label_events(text, path))}
        if path.suffix.lower() in (".json", ".jsonl"):
            parse_json_or_lines(text, path)  # For its error.
        return None


def open_events(path: Path, file_format: FileFormat, content: bytes | None = None) -> EventFile:
    content = read_bytes(path, MAX_FILE_BYTES) if content is None else content
    named = file_format.columns
    if content.startswith(_OLD_OFFICE):
        raise InputError(f"{path} is an .xls or encrypted workbook; save it as plain .xlsx or CSV")
    if content.startswith(_ZIP):
        return EventFile(path, file_format, tables=workbook_tables(content, path, named))
    text = decode(content, path, file_format.encoding) or "\n"
    if _JSON.match(text):
        return _from_json(parse_json_or_lines(text, path), path, file_format)
    if is_whisper := is_whisper_tsv(text):
        file_format = of_one_video(file_format, time_unit="milliseconds")
    # The events of ASS would pass for a table.
    tables = [] if is_ass(text[:_HEAD]) else [delimited_table(text, path, file_format.columns)]
    return EventFile(path, file_format, text, tables=tables, is_whisper=is_whisper)


def _from_json(content: Any, path: Path, file_format: FileFormat) -> EventFile:
    file = EventFile(path, file_format, json=content)
    if is_listed_layout(content):
        return file
    if (segments := whisper_segments(content)) is not None:
        file.format, file.is_whisper = of_one_video(file_format), True
        file.tables = [records_table(segments)] if segments else []
    elif is_records(content):
        file.tables = [records_table(content)]
    elif isinstance(content, dict) and not is_transcript(content):
        # A list may be wrapped, as in {"annotations": [...]}, and JSON lines may be only one.
        lists = [value for value in content.values() if is_records(value)]
        table = records_table(lists[0] if len(lists) == 1 else [content])
        is_flat = bool(lists) or not any(isinstance(value, dict) for value in content.values())
        file.tables = [table] if is_flat and is_header(table.header, file_format.columns) else []
    return file


Speech = dict[str, tuple[Event, ...]]

_PICKLE_SUFFIXES = (".pkl", ".pickle")
_OTHER_SUFFIXES = (".json", ".tsv", ".csv", *_PICKLE_SUFFIXES)
TRANSCRIPT_SUFFIXES = (*SUBTITLE_SUFFIXES, *_OTHER_SUFFIXES)
"""Of the files that are read in a folder of speech."""


def read_speech(path: Path, file_format: FileFormat = AS_FOUND) -> Speech:
    """Read `{id: {start, end, text}}` from JSON or a pickle, or any other file of timed lines.

    A folder holds a file for each video. Whisper writes every format at once: subtitles come first.
    """
    if not os.path.isdir(path):
        return _from_file(path, file_format)
    speech = read_subtitle_folder(path, file_format.encoding, True) if has_subtitles(path) else {}
    is_subtitled = bool(speech)
    for suffix in _OTHER_SUFFIXES:
        for file in sorted(path.glob("[!.]*")):
            if file.suffix.lower() == suffix and file.stem not in speech and file.is_file():
                try:
                    speech |= _from_file(file, file_format, one_video=True)
                except InputError:
                    if not is_subtitled:  # Subtitles often lie among files of other kinds.
                        raise
    if not speech:
        kinds = ", ".join(TRANSCRIPT_SUFFIXES)
        raise InputError(f"{path} holds no file of one video's speech; those read are {kinds}")
    return speech


def _from_file(path: Path, file_format: FileFormat, one_video: bool = False) -> Speech:
    """With `one_video`, any other file gives nothing: it may well be the annotations."""
    content = read_bytes(path, MAX_FILE_BYTES)
    if content.startswith(b"\x80") or path.suffix.lower() in _PICKLE_SUFFIXES:
        from densecue.formats.plain_pickle import load_transcripts

        data = load_transcripts(content, path)
        is_wanted = is_transcript(data) or not one_video
        return transcripts(data, path, named_unit(file_format)) if is_wanted else {}
    file = open_events(path, file_format, content)
    if one_video and not (file.is_whisper or file.lacks_only_video or is_transcript(file.json)):
        return {}
    if file.is_subtitles:
        return dict.fromkeys((path.stem, untagged(path.stem)), parse_subtitles(file.text, path))
    if file.is_whisper and (not file.tables if file.json else "\n" not in file.text.strip()):
        return {path.stem: ()}
    if file.json is not None and not file.tables:
        return transcripts(file.json, path, named_unit(file_format))
    if file.lacks_only_video:
        file = open_events(path, of_one_video(file_format), content)
    return {video_id: video.events for video_id, video in file.read().sets[0].items()}


READER_VERSION = 3
"""Raise it when any file comes to be read otherwise, so that cached shards are written anew."""


def read_annotation_file(
    path: Path, subset: str | None = None, file_format: FileFormat = AS_FOUND
) -> AnnotationFile:
    """Read any annotation file, or a folder of subtitles or of yt-dlp's `.info.json` files.

    The content decides the format. `subset` picks YouCook2's subset, or a table's split or sheet.
    """
    if not os.path.isdir(path):
        file = open_events(path, file_format).read(subset)
        require_inside(str(path), file.sets[0], NAME_UNIT)
        return file
    require_subset(path, subset)
    if (downloads := sorted(path.glob("[!.]*.info.json"))) and not has_subtitles(path):
        entries = [limited_json(read_text(download), str(download)) for download in downloads]
        return AnnotationFile(layout_annotations(entries, path, None, file_format), [])
    videos = read_subtitle_folder(path, file_format.encoding)
    return AnnotationFile([{id_: Annotation(None, cues) for id_, cues in videos.items()}], [])


def read_annotation_sets(
    path: Path, subset: str | None = None, file_format: FileFormat = AS_FOUND
) -> list[dict[str, Annotation]]:
    """One mapping for each annotation set of a file.

    ViTT gives no duration, so its last events end at `OPEN_END`, which is infinity. Pass each
    annotation through `with_duration` once its video's duration is known, before storing it.
    """
    return read_annotation_file(path, subset, file_format).sets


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
    events = annotation.events
    ended = (replace(e, end=max(e.start, duration)) if e.end == OPEN_END else e for e in events)
    return Annotation(duration, tuple(ended))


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
