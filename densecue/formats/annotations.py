"""Tell a file of annotations or speech by its content, and read it as published."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from densecue.config.file_format import AS_FOUND, NO_COLUMN, FileFormat
from densecue.errors import InputError
from densecue.files import read_bytes
from densecue.formats import label_lists, label_studio, layouts, subtitles, times
from densecue.formats.columns import Table
from densecue.formats.layouts import OPEN_END, require_subset
from densecue.formats.table import table_annotations
from densecue.formats.table_files import delimited_table, is_records, records_table, workbook_tables
from densecue.formats.text import MAX_FILE_BYTES, NAME_UNIT, decode, name_columns, read_text
from densecue.schema import Annotation, Event

READER_VERSION = 4
"""Raise it when any file comes to be read otherwise, so that cached shards are written anew."""
_PICKLE_SUFFIXES = (".pkl", ".pickle")
_OTHER_SUFFIXES = (".json", ".tsv", ".csv", *_PICKLE_SUFFIXES)
TRANSCRIPT_SUFFIXES = (*subtitles.SUBTITLE_SUFFIXES, *_OTHER_SUFFIXES)
"""Of the files that are read in a folder of speech."""

_ZIP, _OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_HEAD = 2**14
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[\[{\]])')
_WHISPER_HEADER = "start\tend\ttext"
# No line of speech lasts this many seconds, and hardly one so few milliseconds.
_SHORTEST_MILLISECONDS = 100

Speech = dict[str, tuple[Event, ...]]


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
    """Of JSON that holds no table."""
    tables: Sequence[Table] = ()

    @property
    def has_header(self) -> bool:
        return any(not table.missing for table in self.tables)

    @property
    def lacks_only_video(self) -> bool:
        return not self.has_header and any(table.missing == ["video"] for table in self.tables)

    @property
    def is_charades(self) -> bool:
        return not self.has_header and label_lists.is_charades(self.text[:_HEAD])

    @property
    def is_subtitles(self) -> bool:
        if not self.text or self.has_header or self.is_charades:
            return False
        has_suffix = self.path.suffix.lower() in subtitles.SUBTITLE_SUFFIXES
        return has_suffix or subtitles.is_subtitles(self.text[:_HEAD])

    def read(self, subset: str | None = None) -> AnnotationFile:
        path, columns = self.path, list[str]()
        if label_studio.is_export(self.json):
            require_subset(path, subset)
            sets = label_studio.exported_annotations(self.json, path, self.format)
        elif self.json is not None:
            sets = layouts.layout_annotations(self.json, path, subset, self.format)
        elif self.text and not self.has_header and (videos := self._from_lines()):
            require_subset(path, subset)
            sets = [videos]
        else:
            videos, columns = table_annotations(self.tables, path, subset, self.format)
            sets = [videos]
        events = [event for video in sets[0].values() for event in video.events]
        times.require_captions(str(path), events, name_columns("caption"))
        times.require_forward(str(path), events)
        return AnnotationFile(sets, columns)

    def _from_lines(self) -> dict[str, Annotation] | None:
        path, text = self.path, self.text
        if not text.strip():
            raise InputError(f"{path} is empty")
        if self.is_charades:
            return label_lists.charades_annotations(text, path, times.named_unit(self.format))
        if self.is_subtitles:
            cues = subtitles.parse_subtitles(text, path)
            return {subtitles.untagged(path.stem): Annotation(None, cues)}
        if label_lists.is_label_list(text[:_HEAD]) and not self.lacks_only_video:
            return {path.stem: Annotation(None, label_lists.label_events(text, path))}
        if path.suffix.lower() in (".json", ".jsonl"):
            layouts.parse_json_or_lines(text, path)  # It says what is wrong with the JSON.
        return None


def open_events(path: Path, file_format: FileFormat, content: bytes | None = None) -> EventFile:
    content = read_bytes(path, MAX_FILE_BYTES) if content is None else content
    if content.startswith(_OLD_OFFICE):
        raise InputError(f"{path} is an .xls or encrypted workbook; save it as plain .xlsx or CSV")
    if content.startswith(_ZIP):
        sheets = workbook_tables(content, path, file_format.columns)
        return EventFile(path, file_format, tables=sheets)
    text = decode(content, path, file_format.encoding) or "\n"
    if _JSON.match(text):
        return _from_json(layouts.parse_json_or_lines(text, path), path, file_format)
    if subtitles.is_ass(text[:_HEAD]):  # Its events would pass for a table.
        return EventFile(path, file_format, text)
    if _is_whisper_tsv(text):
        unit = {"time_unit": file_format.time_unit or "milliseconds"}
        file_format = _of_one_video(file_format).model_copy(update=unit)
    table = delimited_table(text, path, file_format.columns)
    return EventFile(path, file_format, text, tables=[table])


def _from_json(content: Any, path: Path, file_format: FileFormat) -> EventFile:
    layout = EventFile(path, file_format, json=content)
    kinds = (label_studio.is_export, layouts.is_listed_layout, layouts.is_transcript)
    if any(is_kind(content) for is_kind in kinds):
        return layout
    if is_records(content):
        return EventFile(path, file_format, tables=[records_table(content, file_format.columns)])
    if not isinstance(content, dict):
        return layout
    segments = content.get("segments", ())  # As Whisper writes them.
    if is_records(segments) and {"start", "end", "text"} <= segments[0].keys():
        return _from_json(segments, path, _of_one_video(file_format))
    # A list may be wrapped, as in {"annotations": [...]}, and JSON lines may be only one.
    lists = [value for value in content.values() if is_records(value)]
    table = records_table(lists[0] if len(lists) == 1 else [content], file_format.columns)
    is_flat = bool(lists) or not any(isinstance(value, dict) for value in content.values())
    return EventFile(path, file_format, tables=[table]) if is_flat and not table.missing else layout


def _is_whisper_tsv(text: str) -> bool:
    """Its times are whole milliseconds, though its header does not say so."""
    if not text.startswith(f"{_WHISPER_HEADER}\n"):
        return False
    spans = re.findall(r"^([0-9]{1,9})\t([0-9]{1,9})\t", text, re.MULTILINE)
    lengths = [int(end) - int(start) for start, end in spans]
    return bool(lengths) and median(lengths) >= _SHORTEST_MILLISECONDS


def _of_one_video(file_format: FileFormat) -> FileFormat:
    """The format of a table with no video column. What the user has said still holds."""
    video = file_format.columns.video or NO_COLUMN
    columns = file_format.columns.model_copy(update={"video": video})
    return file_format.model_copy(update={"columns": columns})


def read_annotation_file(
    path: Path, subset: str | None = None, file_format: FileFormat = AS_FOUND
) -> AnnotationFile:
    """Read any annotation file, or a folder of subtitles or of yt-dlp's `.info.json` files.

    The content decides the format. `subset` picks YouCook2's subset, or a table's split or sheet.
    """
    if not os.path.isdir(path):
        file = open_events(path, file_format).read(subset)
        times.require_inside(str(path), file.sets[0], NAME_UNIT)
        return file
    require_subset(path, subset)
    if (downloads := sorted(path.glob("[!.]*.info.json"))) and not subtitles.has_subtitles(path):
        entries = [layouts.parse_json_or_lines(read_text(info), info) for info in downloads]
        return AnnotationFile(layouts.layout_annotations(entries, path, None, file_format), [])
    videos = subtitles.read_subtitle_folder(path, file_format.encoding)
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


def read_speech(path: Path, file_format: FileFormat = AS_FOUND) -> Speech:
    """Read `{id: {start, end, text}}` from JSON or a pickle, or any other file of timed lines.

    A folder holds a file for each video. Whisper writes every format at once: subtitles come first.
    """
    if not os.path.isdir(path):
        return _speech_in(path, file_format)
    speech: Speech = {}
    if is_subtitled := subtitles.has_subtitles(path):
        speech = subtitles.read_subtitle_folder(path, file_format.encoding, with_tagged=True)
    for suffix in _OTHER_SUFFIXES:
        for file in sorted(path.glob("[!.]*")):
            if file.suffix.lower() == suffix and file.stem not in speech and file.is_file():
                try:
                    speech |= _speech_in(file, file_format, one_video=True)
                except InputError:
                    if not is_subtitled:  # Subtitles often lie among files of other kinds.
                        raise
    if not speech:
        kinds = ", ".join(TRANSCRIPT_SUFFIXES)
        raise InputError(f"{path} holds no file of one video's speech; those read are {kinds}")
    return speech


def _speech_in(path: Path, file_format: FileFormat, one_video: bool = False) -> Speech:
    """With `one_video`, a file of several videos gives nothing: it may well be the annotations."""
    content = read_bytes(path, MAX_FILE_BYTES)
    if content.startswith(b"\x80") or path.suffix.lower() in _PICKLE_SUFFIXES:
        from densecue.formats.plain_pickle import load_transcripts  # NumPy is slow to import.

        file = EventFile(path, file_format, json=load_transcripts(content, path))
    elif (file := open_events(path, file_format, content)).lacks_only_video:
        file = open_events(path, _of_one_video(file_format), content)
    # Whisper writes these for a silent video.
    has_no_segments = layouts.first_key(file.json, ["text"]) and file.json.get("segments") == []
    if has_no_segments or file.text.strip() == _WHISPER_HEADER:
        return {path.stem: ()}
    is_own_table = file.has_header and file.format.columns.video == NO_COLUMN
    if one_video and not (is_own_table or layouts.is_transcript(file.json)):
        return {}
    if file.json is not None:
        return layouts.transcripts(file.json, path, times.named_unit(file_format))
    if file.is_subtitles:
        cues = subtitles.parse_subtitles(file.text, path)
        return {path.stem: cues, subtitles.untagged(path.stem): cues}
    return {video_id: video.events for video_id, video in file.read().sets[0].items()}
