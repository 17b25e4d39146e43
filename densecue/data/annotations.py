"""Read annotations and transcripts as they were published: nothing is clipped, sorted or dropped."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from densecue.errors import InputError, raise_problems
from densecue.files import read_json
from densecue.schema import Annotation, Event

_Record = TypeVar("_Record")


def read_annotations(path: Path) -> dict[str, Annotation]:
    """Read a file in the ActivityNet layout: `{id: {duration, timestamps, sentences}}`."""
    return _read_by_video(path, _annotation, "{id: {duration, timestamps, sentences}}")


def read_speech(path: Path) -> dict[str, tuple[Event, ...]]:
    """Read transcripts: `{id: {start, end, text}}`, each field a list with one entry a line."""
    return _read_by_video(path, _transcript, "{id: {start, end, text}}")


def annotations_to_json(annotations: Mapping[str, Annotation]) -> dict[str, Any]:
    return {
        video_id: {
            "duration": annotation.duration,
            "timestamps": [[event.start, event.end] for event in annotation.events],
            "sentences": [event.sentence for event in annotation.events],
        }
        for video_id, annotation in annotations.items()
    }


def _read_by_video(
    path: Path, parse: Callable[[dict[str, Any]], _Record], layout: str
) -> dict[str, _Record]:
    content = read_json(path)
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected the layout {layout}")
    if not content:
        raise InputError(f"{path} holds no video")
    records, problems = {}, []
    for video_id, entry in content.items():
        try:
            if not isinstance(entry, dict):
                raise InputError(f"expected the layout {layout}")
            records[video_id] = parse(entry)
        except InputError as error:
            problems.append(f"video {video_id}: {error}")
    raise_problems(str(path), problems)
    return records


def _annotation(entry: dict[str, Any]) -> Annotation:
    spans, sentences = _parallel_lists(entry, "timestamps", "sentences")
    events = []
    for number, (span, sentence) in enumerate(zip(spans, sentences, strict=True), 1):
        if not isinstance(span, list) or len(span) != 2:
            raise InputError(f"timestamp {number} is {span!r}, not [start, end]")
        events.append(_event(span[0], span[1], sentence, f"event {number}"))
    duration = entry.get("duration")
    return Annotation(None if duration is None else _seconds(duration, "duration"), tuple(events))


def _transcript(entry: dict[str, Any]) -> tuple[Event, ...]:
    lines = zip(*_parallel_lists(entry, "start", "end", "text"), strict=True)
    return tuple(
        _event(start, end, text, f"line {number}")
        for number, (start, end, text) in enumerate(lines, 1)
    )


def _parallel_lists(entry: dict[str, Any], *keys: str) -> list[list[Any]]:
    for key in keys:
        if key not in entry:
            raise InputError(f'"{key}" is missing')
        if not isinstance(entry[key], list):
            raise InputError(f'"{key}" is not a list')
    if len({len(entry[key]) for key in keys}) > 1:
        raise InputError(" but ".join(f'{len(entry[key])} in "{key}"' for key in keys))
    return [entry[key] for key in keys]


def _event(start: Any, end: Any, sentence: Any, name: str) -> Event:
    if not isinstance(sentence, str):
        raise InputError(f"the text of {name} is {sentence!r}, not a string")
    return Event(
        _seconds(start, f"the start of {name}"), _seconds(end, f"the end of {name}"), sentence
    )


def _seconds(value: Any, name: str) -> float:
    try:
        seconds = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        seconds = math.nan
    if not math.isfinite(seconds):
        raise InputError(f"{name} is {value!r}, not a finite number of seconds")
    return seconds
