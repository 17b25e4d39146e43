"""Predictions in the format of the ActivityNet Captions challenge."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from densecue.data.formats.problems import Problems, shown
from densecue.data.formats.text import read_limited_json
from densecue.data.formats.times import check_event_count, checked_text, to_seconds
from densecue.errors import InputError
from densecue.files import write_json
from densecue.schema import Event

_EVENT_LAYOUT = '{"timestamp": [start, end], "sentence": text}'
_LAYOUT = f'{{"results": {{id: [{_EVENT_LAYOUT}]}}}}'


def read_predictions(path: Path) -> dict[str, list[Event]]:
    """Read the events as they are, in the file's order: reversed spans and empty lists stay."""
    content = read_limited_json(path)
    results = content.get("results", content) if isinstance(content, dict) else None
    if not isinstance(results, dict) or (
        results is content and not any(isinstance(entry, list) for entry in results.values())
    ):
        raise InputError(f"{path} is not a file of predictions: expected the layout {_LAYOUT}")
    predictions, problems = {}, Problems(path)
    for video_id, entries in results.items():
        with problems.at(f"video {video_id}"):
            if not isinstance(entries, list):
                raise InputError(f"expected a list of {_EVENT_LAYOUT}")
            check_event_count(len(entries), "it")
            predictions[video_id] = [_event(entry, n) for n, entry in enumerate(entries, 1)]
    problems.raise_any()
    return predictions


def write_predictions(path: Path, predictions: Mapping[str, Sequence[Event]]) -> None:
    """Times are not rounded, so that the file scores exactly as the events in memory do."""
    results = {
        video_id: [
            {"timestamp": [float(event.start), float(event.end)], "sentence": event.sentence}
            for event in events
        ]
        for video_id, events in predictions.items()
    }
    # The challenge's scorer refuses a file without these keys, though it reads neither.
    write_json(path, {"version": "VERSION 1.0", "external_data": {}, "results": results})


def _event(entry: Any, number: int) -> Event:
    if not isinstance(entry, dict):
        raise InputError(f"event {number} is not of the form {_EVENT_LAYOUT}")
    for key in ("timestamp", "sentence"):
        if key not in entry:
            raise InputError(f'event {number} has no "{key}"')
    span, sentence = entry["timestamp"], entry["sentence"]
    if not isinstance(span, list) or len(span) != 2:
        raise InputError(f"the timestamp of event {number} is {shown(span)}, not [start, end]")
    # No limit on times: a model's wild guess is scored as a miss, as the reference scorers do.
    return Event(
        to_seconds(span[0], f"the start of event {number}"),
        to_seconds(span[1], f"the end of event {number}"),
        checked_text(sentence, f"event {number}"),
    )
