"""Predicted events, read and written as JSON, tables, subtitles and chapters."""

import csv
import errno
import html
import math
import os
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from pysubs2.formats.subrip import SubripFormat
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from densecue.config.file_format import AS_FOUND, FileFormat
from densecue.errors import InputError
from densecue.files import atomic_file, fingerprint, write_json
from densecue.formats.annotations import open_events
from densecue.formats.chapters import ffmetadata, youtube_chapters
from densecue.formats.layouts import caption_keys, first_key
from densecue.formats.table import table_annotations
from densecue.formats.table_files import SPAN_KEYS
from densecue.formats.text import SIMPLEST_TABLE, Problems, limited_json, one_line, shown
from densecue.formats.times import check_event_count, checked_text, named_unit, to_seconds
from densecue.schema import Event, event_to_json, valid_text

_LINE_CELLS = 42
"""The longest line that broadcasters allow in subtitles. A Chinese character takes two."""
_EVENT_LAYOUT = '{"timestamp": [start, end], "sentence": text}'
_LAYOUT = f'{{"results": {{id: [{_EVENT_LAYOUT}]}}}}'
# SRT has no escapes, so what players read as tags or styles becomes its full-width twin.
_SRT_SAFE = str.maketrans("<>{}\\", "＜＞｛｝＼")
# A percent sign is escaped only where it would read as an escape, so no two ids share a name.
_ESCAPED_IN_NAMES = re.compile(r"[/\\\0]|%(?=2F|5C|00|25)")
# File systems allow 255, of which the suffix and the scratch file's marks take 23, or more for
# a longer suffix.
_LONGEST_NAME_BYTES = 232


def read_predictions(path: Path, file_format: FileFormat = AS_FOUND) -> dict[str, list[Event]]:
    """Read the events as they are, in the file's order: reversed spans and empty lists stay."""
    file = open_events(path, file_format)
    if file.has_header:
        videos, _ = table_annotations(file.tables, path, None, file.format)
        return {id_: list(video.events) for id_, video in videos.items()}
    content = file.json
    if file.text and path.suffix.lower() == ".json":
        content = limited_json(file.text, str(path))
    results = content.get("results", content) if isinstance(content, dict) else None
    if not isinstance(results, dict) or (
        results is content and not any(isinstance(entry, list) for entry in results.values())
    ):
        raise InputError(
            f"{path} is not a file of predictions: expected the layout {_LAYOUT}, or a table, "
            f"whose columns --prediction-column can name. {SIMPLEST_TABLE}"
        )
    keys, unit = caption_keys(file_format), named_unit(file_format)
    predictions, problems = {}, Problems(path)
    for video_id, entries in results.items():
        with problems.at(f"video {video_id}"):
            if not isinstance(entries, list):
                raise InputError(f"expected a list of {_EVENT_LAYOUT}")
            check_event_count(len(entries), "it")
            predictions[video_id] = [
                _event(entry, number, keys, unit) for number, entry in enumerate(entries, 1)
            ]
    problems.raise_any()
    return predictions


def _event(entry: Any, number: int, keys: Sequence[str], unit: Decimal) -> Event:
    if not isinstance(entry, dict):
        raise InputError(f"event {number} is not of the form {_EVENT_LAYOUT}")
    span_key = first_key(entry, SPAN_KEYS)
    if not span_key and not {"start", "end"} <= entry.keys():
        raise InputError(f'event {number} has no "timestamp"')
    span = entry[span_key] if span_key else [entry["start"], entry["end"]]
    if not (caption_key := first_key(entry, keys)):
        raise InputError(f'event {number} has no "{keys[0]}"')
    if not isinstance(span, list) or len(span) != 2:
        raise InputError(f"the timestamp of event {number} is {shown(span)}, not [start, end]")
    # No limit on times: a model's wild guess is scored as a miss, as the reference scorers do.
    return Event(
        to_seconds(span[0], f"the start of event {number}", unit),
        to_seconds(span[1], f"the end of event {number}", unit),
        checked_text(entry[caption_key], f"event {number}"),
    )


def write_predictions(path: Path, predictions: Mapping[str, Sequence[Event]]) -> None:
    """Times are not rounded, so that the file scores exactly as the events in memory do."""
    results = {id_: list(map(event_to_json, events)) for id_, events in predictions.items()}
    # The challenge's scorer refuses a file without these keys, though it reads neither.
    write_json(path, {"version": "VERSION 1.0", "external_data": {}, "results": results})


def file_name(video_id: str, suffix: str) -> str:
    """Ids inside a feature file may hold anything, and must not lead out of the folder."""
    name = _ESCAPED_IN_NAMES.sub(lambda found: f"%{ord(found[0]):02X}", video_id)
    encoded = os.fsencode(name)
    if len(encoded) > (most := _LONGEST_NAME_BYTES - max(0, len(suffix) - len("json"))):
        mark = f"-{fingerprint(video_id)}"
        name = encoded[: most - len(mark)].decode(errors="ignore") + mark
    return f"{name}.{suffix}"


def require_writable(files: Sequence[Path]) -> None:
    """Raise now the OSError that writing these files would raise after the work."""
    if not files:
        return
    if folder := next(filter(Path.is_dir, files), None):
        raise IsADirectoryError(errno.EISDIR, f"{folder.name} is a folder")
    longest = max(files, key=lambda file: len(os.fsencode(file.name)))
    # Only a real write tells: permissions say nothing of a full disk, a quota or a name's length.
    trial = longest.with_name(uuid.uuid4().hex[:8].ljust(len(os.fsencode(longest.name)), "_"))
    with atomic_file(trial) as scratch:
        scratch.write_text("\n")
    trial.unlink()


def write_events(
    path: Path, form: str, video_id: str, events: Sequence[Event], duration: float
) -> None:
    if form == "json":
        write_predictions(path, {video_id: events})
        return
    if form in ("vtt", "srt"):
        text = webvtt(events) if form == "vtt" else srt(events)
    else:
        text = (youtube_chapters if form == "chapters" else ffmetadata)(events, duration)
    with atomic_file(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_parquet(
    path: Path, videos: Mapping[str, Sequence[Event]], files: Mapping[str, Path], model: str
) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    text, number = pa.string(), pa.float64()
    columns = {"video": text, "file": text, "start": number, "end": number, "caption": text}
    schema = pa.schema(columns | {"confidence": number, "origin": text})
    rows = (
        (
            id_,
            str(files[id_]),
            e.start,
            e.end,
            e.sentence,
            e.confidence,
            f"model-labelled by {model}",
        )
        for id_, events in videos.items()
        for e in events
    )
    valid = ([valid_text(v) if isinstance(v, str) else v for v in row] for row in rows)
    table = pa.Table.from_pylist([dict(zip(schema.names, r, strict=True)) for r in valid], schema)
    with atomic_file(path) as scratch, scratch.open("wb") as stream:
        pq.write_table(table, stream)


def write_table(path: Path, videos: Mapping[str, Sequence[Event]], model: str) -> None:
    """A CSV file that `prepare` reads as annotations. Each row says that a model labelled it."""
    # Excel takes UTF-8 for a code page unless the file starts with the mark.
    with atomic_file(path) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["video", "start", "end", "caption", "origin"])
        for video_id, events in videos.items():
            for event in events:
                times = (f"{time:.2f}" for time in (event.start, event.end))
                sentence = _cell(" ".join(event.sentence.split()))
                rows.writerow([_cell(video_id), *times, sentence, f"model-labelled by {model}"])


def _cell(text: str) -> str:
    """A space keeps a spreadsheet from running it as a formula, and our reader drops the space."""
    return valid_text(f" {text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text)


def webvtt(events: Sequence[Event]) -> str:
    cues = ((span.replace(",", "."), html.escape(text, False)) for span, text in _cues(events))
    return "WEBVTT\n" + "".join(f"\n{span}\n{text}\n" for span, text in cues)


def srt(events: Sequence[Event]) -> str:
    cues = enumerate(_cues(events), 1)
    return "".join(f"{n}\n{span}\n{text.translate(_SRT_SAFE)}\n\n" for n, (span, text) in cues)


def _cues(events: Sequence[Event]) -> Iterator[tuple[str, str]]:
    for event in sorted(events, key=lambda event: (event.start, event.end)):
        # A blank line would end the cue.
        text = _wrapped(one_line(event.sentence))
        start = max(0, round(event.start * 1000))
        end = max(start + 1, round(event.end * 1000))
        if text:
            yield " --> ".join(map(SubripFormat.ms_to_timestamp, (start, end))), text


def _wrapped(text: str) -> str:
    """In the fewest lines that fit, and those about equally long."""
    if cell_len(text) <= _LINE_CELLS:
        return text
    console, words = Console(), [word for word in text.split() if word.isascii()]
    # Only a script without spaces may be broken within what looks like a word.
    widest = max([_LINE_CELLS, *map(len, words)])
    count = len(Text(text).wrap(console, widest))
    narrowest = max([math.ceil(cell_len(text) / count), *map(len, words)])
    tries = (Text(text).wrap(console, width) for width in range(min(narrowest, widest), widest + 1))
    return "\n".join(line.plain.strip() for line in next(t for t in tries if len(t) <= count))
