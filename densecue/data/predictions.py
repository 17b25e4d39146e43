"""Predictions in the format of the ActivityNet Captions challenge."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from densecue.data.annotations import checked_event
from densecue.errors import InputError, raise_problems
from densecue.files import read_json, write_json
from densecue.schema import Event

_EVENT_LAYOUT = '{"timestamp": [start, end], "sentence": text}'
_LAYOUT = f'{{"results": {{id: [{_EVENT_LAYOUT}]}}}}'


def read_predictions(path: Path) -> dict[str, list[Event]]:
    """Read the events as they are, in the file's order: reversed spans and empty lists stay."""
    content = read_json(path)
    results = content.get("results", content) if isinstance(content, dict) else None
    if not isinstance(results, dict) or (
        results is content and not any(isinstance(entry, list) for entry in results.values())
    ):
        raise InputError(f"{path} is not a file of predictions: expected the layout {_LAYOUT}")
    predictions, problems = {}, []
    for video_id, entries in results.items():
        try:
            if not isinstance(entries, list):
                raise InputError(f"expected a list of {_EVENT_LAYOUT}")
            predictions[video_id] = [_event(entry, n) for n, entry in enumerate(entries, 1)]
        except InputError as error:
            problems.append(f"video {video_id}: {error}")
    raise_problems(str(path), problems)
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
        raise InputError(f"the timestamp of event {number} is {span!r}, not [start, end]")
    return checked_event(span[0], span[1], sentence, f"event {number}")
