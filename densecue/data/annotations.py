"""Read annotations and transcripts as published: nothing is clipped, sorted or dropped."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from densecue.data.cleaning import valid_text
from densecue.errors import InputError, raise_problems, suggest
from densecue.files import read_json
from densecue.schema import Annotation, Event

_Record = TypeVar("_Record")


def read_annotations(path: Path, subset: str | None = None) -> dict[str, Annotation]:
    """Read the ActivityNet layout, or YouCook2's own, from which `subset` picks one part."""
    content = read_json(path)
    database = content.get("database") if isinstance(content, dict) else None
    if not isinstance(database, dict) or "timestamps" in database:
        if subset is not None:
            raise InputError(f"{path} has no subsets, so #{subset} picks nothing")
        return _by_video(path, content, _annotation, "{id: {duration, timestamps, sentences}}")
    if subset is not None:
        subsets = {id_: str(v.get("subset")) for id_, v in database.items() if isinstance(v, dict)}
        if subset not in subsets.values():
            known = sorted(set(subsets.values()))
            raise InputError(f"{path} has no subset {subset}. {suggest(subset, known)}")
        database = {id_: v for id_, v in database.items() if subsets.get(id_, subset) == subset}
    return _by_video(path, database, _youcook2_annotation, "{id: {duration, annotations}}")


def read_speech(path: Path) -> dict[str, tuple[Event, ...]]:
    """Read transcripts: `{id: {start, end, text}}`, each field a list with one entry a line."""
    return _by_video(path, read_json(path), _transcript, "{id: {start, end, text}}")


def annotations_to_json(annotations: Mapping[str, Annotation]) -> dict[str, Any]:
    return {
        video_id: {
            "duration": annotation.duration,
            "timestamps": [[event.start, event.end] for event in annotation.events],
            "sentences": [event.sentence for event in annotation.events],
        }
        for video_id, annotation in annotations.items()
    }


def _by_video(
    path: Path, content: Any, parse: Callable[[dict[str, Any]], _Record], layout: str
) -> dict[str, _Record]:
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected the layout {layout}")
    if not content:
        raise InputError(f"{path} holds no video")
    records, problems = {}, []
    for video_id, entry in content.items():
        try:
            if not isinstance(entry, dict):
                raise InputError(f"expected the layout {layout}")
            if valid_text(video_id) != video_id:
                raise InputError("its id is not valid Unicode")
            records[video_id] = parse(entry)
        except InputError as error:
            problems.append(f"video {valid_text(video_id)}: {error}")
    raise_problems(str(path), problems)
    return records


def _annotation(entry: dict[str, Any]) -> Annotation:
    spans, sentences = _parallel_lists(entry, "timestamps", "sentences")
    events = []
    for number, (span, sentence) in enumerate(zip(spans, sentences, strict=True), 1):
        if not isinstance(span, list) or len(span) != 2:
            raise InputError(f"timestamp {number} is {span!r}, not [start, end]")
        events.append(checked_event(span[0], span[1], sentence, f"event {number}"))
    duration = entry.get("duration")
    return Annotation(None if duration is None else _seconds(duration, "duration"), tuple(events))


def _youcook2_annotation(entry: dict[str, Any]) -> Annotation:
    (steps,) = _parallel_lists(entry, "annotations")
    if not all(isinstance(step, dict) for step in steps):
        raise InputError('each of "annotations" needs a segment and a sentence')
    return _annotation(
        {
            "duration": entry.get("duration"),
            "timestamps": [step.get("segment") for step in steps],
            "sentences": [step.get("sentence") for step in steps],
        }
    )


def _transcript(entry: dict[str, Any]) -> tuple[Event, ...]:
    lines = zip(*_parallel_lists(entry, "start", "end", "text"), strict=True)
    return tuple(
        checked_event(start, end, text, f"line {number}")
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


def checked_event(start: Any, end: Any, sentence: Any, name: str) -> Event:
    if not isinstance(sentence, str):
        raise InputError(f"the text of {name} is {sentence!r}, not a string")
    return Event(
        _seconds(start, f"the start of {name}"),
        _seconds(end, f"the end of {name}"),
        sentence,
    )


def _seconds(value: Any, name: str) -> float:
    try:
        seconds = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        seconds = math.nan
    if not math.isfinite(seconds):
        raise InputError(f"{name} is {value!r}, not a finite number of seconds")
    return seconds
