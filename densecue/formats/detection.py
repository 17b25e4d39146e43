"""Tell a file of events by its content, and hand it to the reader of its format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from densecue.config.file_format import FileFormat
from densecue.errors import InputError
from densecue.files import read_bytes
from densecue.formats.advice import name_columns
from densecue.formats.charades import charades_annotations, is_charades
from densecue.formats.columns import REQUIRED, roles_named
from densecue.formats.delimited import delimited_table
from densecue.formats.header import HEADER_SEARCH_ROWS, Table, is_header
from densecue.formats.label_lists import is_label_list, label_events
from densecue.formats.layouts import (
    is_listed_layout,
    is_transcript,
    layout_annotations,
    parse_json_or_lines,
    require_subset,
)
from densecue.formats.limits import MAX_FILE_BYTES
from densecue.formats.plausibility import require_captions, require_forward
from densecue.formats.records import is_records, records_table
from densecue.formats.subtitle_names import untagged
from densecue.formats.subtitles import SUBTITLE_SUFFIXES, is_ass, is_subtitles, parse_subtitles
from densecue.formats.table import table_annotations
from densecue.formats.text import decode
from densecue.formats.units import named_unit
from densecue.formats.whisper_files import is_whisper_tsv, of_one_video, whisper_segments
from densecue.formats.workbook import workbook_tables
from densecue.schema import Annotation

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
