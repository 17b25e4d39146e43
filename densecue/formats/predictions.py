"""Predictions in the format of the ActivityNet Captions challenge, or as a table."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from densecue.config.file_format import AS_FOUND, FileFormat
from densecue.errors import InputError
from densecue.files import write_json
from densecue.formats.advice import SIMPLEST_TABLE
from densecue.formats.detection import open_events
from densecue.formats.layouts import caption_keys, first_key
from densecue.formats.problems import Problems, shown
from densecue.formats.records import SPAN_KEYS
from densecue.formats.table import table_annotations
from densecue.formats.text import limited_json
from densecue.formats.times import check_event_count, checked_text, to_seconds
from densecue.formats.units import named_unit
from densecue.schema import Event, event_to_json

_EVENT_LAYOUT = '{"timestamp": [start, end], "sentence": text}'
_LAYOUT = f'{{"results": {{id: [{_EVENT_LAYOUT}]}}}}'


def read_predictions(path: Path, file_format: FileFormat = AS_FOUND) -> dict[str, list[Event]]:
    """Read the events as they are, in the file's order: reversed spans and empty lists stay."""
    file = open_events(path, file_format)
    if file.has_header:
        videos, _ = table_annotations(file.tables, path, None, file.format)
        return {id_: list(video.events) for id_, video in videos.items()}
    content = file.json
    if content is None and path.suffix.lower() == ".json":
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


def write_predictions(path: Path, predictions: Mapping[str, Sequence[Event]]) -> None:
    """Times are not rounded, so that the file scores exactly as the events in memory do."""
    results = {id_: list(map(event_to_json, events)) for id_, events in predictions.items()}
    # The challenge's scorer refuses a file without these keys, though it reads neither.
    write_json(path, {"version": "VERSION 1.0", "external_data": {}, "results": results})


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
