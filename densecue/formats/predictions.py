"""Predictions in the format of the ActivityNet Captions challenge, or as a table."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from densecue.config.file_format import AS_FOUND, FileFormat
from densecue.errors import InputError
from densecue.files import write_json
from densecue.formats.advice import SIMPLEST_TABLE
from densecue.formats.detection import EventFile, open_events
from densecue.formats.layouts import CAPTION_KEYS, first_key
from densecue.formats.problems import Problems, shown
from densecue.formats.records import SPAN_KEYS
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
        return _from_table(file)
    content = file.json
    if not file.is_json and path.suffix.lower() == ".json":
        content = limited_json(file.text, str(path))
    results = content.get("results", content) if isinstance(content, dict) else None
    if not isinstance(results, dict) or (
        results is content and not any(isinstance(entry, list) for entry in results.values())
    ):
        raise InputError(
            f"{path} is not a file of predictions: expected the layout {_LAYOUT}, or a table, "
            f"whose columns --prediction-column can name. {SIMPLEST_TABLE}"
        )
    named, unit = file_format.columns.caption, named_unit(file_format)
    keys = [named] if isinstance(named, str) else CAPTION_KEYS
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


def _from_table(file: EventFile) -> dict[str, list[Event]]:
    return {video_id: list(video.events) for video_id, video in file.annotation_sets()[0].items()}


def write_predictions(path: Path, predictions: Mapping[str, Sequence[Event]]) -> None:
    """Times are not rounded, so that the file scores exactly as the events in memory do."""
    results = {id_: list(map(event_to_json, events)) for id_, events in predictions.items()}
    # The challenge's scorer refuses a file without these keys, though it reads neither.
    write_json(path, {"version": "VERSION 1.0", "external_data": {}, "results": results})


def _event(entry: Any, number: int, caption_keys: Sequence[str], unit: Decimal) -> Event:
    if not isinstance(entry, dict):
        raise InputError(f"event {number} is not of the form {_EVENT_LAYOUT}")
    if span_key := first_key(entry, SPAN_KEYS):
        span = entry[span_key]
    elif "start" in entry and "end" in entry:
        span = [entry["start"], entry["end"]]
    else:
        raise InputError(f'event {number} has no "timestamp"')
    if not (caption_key := first_key(entry, caption_keys)):
        raise InputError(f'event {number} has no "{caption_keys[0]}"')
    if not isinstance(span, list) or len(span) != 2:
        raise InputError(f"the timestamp of event {number} is {shown(span)}, not [start, end]")
    # No limit on times: a model's wild guess is scored as a miss, as the reference scorers do.
    return Event(
        to_seconds(span[0], f"the start of event {number}", unit),
        to_seconds(span[1], f"the end of event {number}", unit),
        checked_text(entry[caption_key], f"event {number}"),
    )
