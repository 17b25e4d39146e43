"""Tell a file of events by its content, and hand it to the reader of its format."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from densecue.config.file_format import FileFormat
from densecue.errors import InputError
from densecue.formats.charades import charades_annotations, is_charades
from densecue.formats.columns import REQUIRED, roles_named
from densecue.formats.delimited import delimited_table
from densecue.formats.header import HEADER_SEARCH_ROWS, Table, is_header
from densecue.formats.label_lists import is_label_list, label_events
from densecue.formats.layouts import (
    is_vitt,
    layout_annotations,
    parse_json_or_lines,
    require_subset,
)
from densecue.formats.records import is_records, records_table
from densecue.formats.subtitle_names import untagged
from densecue.formats.subtitles import SUBTITLE_SUFFIXES, is_subtitles, parse_subtitles
from densecue.formats.table import table_annotations
from densecue.formats.text import decode, read_file
from densecue.formats.units import named_unit
from densecue.formats.whisper_files import is_whisper_tsv, of_one_video, whisper_segments
from densecue.formats.workbook import workbook_tables
from densecue.schema import Annotation

_ZIP, _OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_HEAD = 2**14
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[\[{\]])')


@dataclass
class EventFile:
    """A file, opened as far as it takes to tell its format."""

    path: Path
    format: FileFormat
    text: str = ""
    json: Any = None
    places: list[str] = field(default_factory=list)
    """Where each entry of a JSON list is."""
    tables: list[Table] = field(default_factory=list)
    is_json: bool = False
    is_whisper: bool = False
    columns: list[str] = field(default_factory=list)
    """Once it is read, a line for each table that says which columns were taken."""

    @property
    def has_header(self) -> bool:
        return any(is_header(table.header, self.format.columns) for table in self.tables)

    @property
    def lacks_only_video(self) -> bool:
        found = (roles_named(table.header, self.format.columns) for table in self.tables)
        return not self.has_header and set(REQUIRED) - {"video"} in found

    @property
    def is_subtitles(self) -> bool:
        if self.is_json or self.has_header or self._is_charades:
            return False
        return is_subtitles(self._head) or self.path.suffix.lower() in SUBTITLE_SUFFIXES

    @property
    def _head(self) -> str:
        return self.text[:_HEAD].lstrip()

    @property
    def _is_charades(self) -> bool:
        return any(map(is_charades, self._head.split("\n")[:HEADER_SEARCH_ROWS]))

    def annotation_sets(self, subset: str | None = None) -> list[dict[str, Annotation]]:
        path = self.path
        if self.is_json and not self.tables:
            return layout_annotations(self.json, self.places, path, subset, self.format)
        if not self.is_json and not self.has_header and (videos := self._from_lines()):
            require_subset(path, subset)
            return [videos]
        return [table_annotations(self.tables, path, subset, self.format, self.columns)]

    def _from_lines(self) -> dict[str, Annotation] | None:
        path, text = self.path, self.text
        if not self.tables and not text.strip():
            raise InputError(f"{path} is empty")
        if self._is_charades:
            return charades_annotations(text, path, named_unit(self.format))
        if text and self.is_subtitles:
            return {untagged(path.stem): Annotation(None, parse_subtitles(text, path))}
        if is_label_list(self._head) and not self.lacks_only_video:
            return {path.stem: Annotation(None, label_events(text, path))}
        if text and path.suffix.lower() in (".json", ".jsonl"):
            parse_json_or_lines(text, path)  # For its error.
        return None


def open_events(path: Path, file_format: FileFormat, content: bytes | None = None) -> EventFile:
    content = read_file(path) if content is None else content
    if content.startswith(_OLD_OFFICE):
        raise InputError(f"{path} is an .xls or encrypted workbook; save it as plain .xlsx or CSV")
    if content.startswith(_ZIP):
        tables = workbook_tables(content, path, file_format.columns)
        return EventFile(path, file_format, tables=tables)
    text = decode(content, path, file_format.encoding)
    if _JSON.match(text):
        return _from_json(text, path, file_format)
    if is_whisper := is_whisper_tsv(text):
        file_format = of_one_video(file_format, time_unit="milliseconds")
    tables = [delimited_table(text, path, file_format.columns)] if text.strip() else []
    return EventFile(path, file_format, text, tables=tables, is_whisper=is_whisper)


def _from_json(text: str, path: Path, file_format: FileFormat) -> EventFile:
    content, places = parse_json_or_lines(text, path)
    file = EventFile(path, file_format, json=content, places=places, is_json=True)
    if (segments := whisper_segments(content)) is not None:
        file.format, file.is_whisper = of_one_video(file_format), True
        file.tables = [records_table(segments)] if segments else []
    elif is_records(content) and not is_vitt(content):
        file.tables = [records_table(content)]
    elif isinstance(content, dict):
        # A list may be wrapped, as in {"annotations": [...]}, and JSON lines may be only one.
        lists = [value for value in content.values() if is_records(value)]
        table = records_table(lists[0] if len(lists) == 1 else [content])
        is_flat = bool(lists) or not any(isinstance(value, dict) for value in content.values())
        if is_flat and is_header(table.header, file_format.columns) and not is_vitt(content):
            file.tables = [table]
    return file
