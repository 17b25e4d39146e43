"""The JSON layouts: ActivityNet's, YouCook2's, ViTT's, and that of transcripts."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, TypeVar

from densecue.data.cleaning import valid_text
from densecue.data.formats.problems import Problems, shown
from densecue.data.formats.text import limited_json
from densecue.data.formats.times import (
    MILLISECOND,
    check_event_count,
    checked_event,
    checked_text,
    video_time,
)
from densecue.errors import InputError, suggest
from densecue.schema import Annotation, Event

OPEN_END = math.inf
"""The end of an event that lasts to the end of a video whose duration the file does not give."""

_Record = TypeVar("_Record")
_VITT = "{id, annotations: [{timestamp, tag}]}"


def require_subset(path: Path, subset: str | None, known: Collection[str] = ()) -> None:
    if subset is not None and not known:
        raise InputError(f"{path} has no subsets, so #{subset} picks nothing")
    if subset is not None and subset not in known:
        raise InputError(f"{path} has no subset {subset}. {suggest(subset, sorted(known))}")


def json_annotations(text: str, path: Path, subset: str | None) -> list[dict[str, Annotation]]:
    # ViTT's own file has the suffix .json, though it holds one object a line.
    if is_json_lines(text):
        require_subset(path, subset)
        lines = ((f"line {n}", line) for n, line in enumerate(text.split("\n"), 1) if line.strip())
        return _vitt(path, lines, lambda line: limited_json(line, "it"))
    content = limited_json(text, str(path))
    entries = content if isinstance(content, list) else [content]
    if entries and _is_vitt(entries[0]):
        require_subset(path, subset)
        return _vitt(path, ((f"entry {n}", e) for n, e in enumerate(entries, 1)), lambda e: e)

    database = content.get("database") if isinstance(content, dict) else None
    if not isinstance(database, dict) or "timestamps" in database:
        require_subset(path, subset)
        results = content.get("results") if isinstance(content, dict) else None
        if isinstance(results, dict) and "timestamps" not in results:
            raise InputError(f"{path} holds predictions, not annotations")
        return [by_video(path, content, _activitynet, "{id: {duration, timestamps, sentences}}")]
    if subset is not None:
        subsets = {id_: str(v.get("subset")) for id_, v in database.items() if isinstance(v, dict)}
        require_subset(path, subset, set(subsets.values()))
        database = {id_: v for id_, v in database.items() if subsets.get(id_, subset) == subset}
    return [by_video(path, database, _youcook2, "{id: {duration, annotations}}")]


def transcripts(content: Any, path: Path) -> dict[str, tuple[Event, ...]]:
    return by_video(path, content, _transcript, "{id: {start, end, text}}")


def by_video(
    path: Path, content: Any, parse: Callable[[dict[str, Any]], _Record], layout: str
) -> dict[str, _Record]:
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected the layout {layout}")
    if not content:
        raise InputError(f"{path} holds no video")
    records, problems = {}, Problems(path)
    for video_id, entry in content.items():
        with problems.at(f"video {video_id if isinstance(video_id, str) else shown(video_id)}"):
            if not isinstance(entry, dict):
                raise InputError(f"expected the layout {layout}")
            records[_checked_id(video_id)] = parse(entry)
    problems.raise_any()
    return records


def _checked_id(video_id: Any) -> str:
    if isinstance(video_id, int) and not isinstance(video_id, bool) and abs(video_id) < 2**64:
        return str(video_id)
    if not isinstance(video_id, str) or not video_id.strip():
        raise InputError(f"its id is {shown(video_id)}, not a name")
    if valid_text(video_id) != video_id:
        raise InputError("its id is not valid Unicode")
    return video_id


def _activitynet(entry: dict[str, Any]) -> Annotation:
    spans, sentences = _parallel_lists(entry, "timestamps", "sentences")
    duration, events = _duration(entry), []
    for number, (span, sentence) in enumerate(zip(spans, sentences, strict=True), 1):
        if not isinstance(span, list) or len(span) != 2:
            raise InputError(f"timestamp {number} is {shown(span)}, not [start, end]")
        # This is how `inspect` writes an open end.
        is_open = span[1] is None and duration is None and number == len(spans)
        event = checked_event(span[0], 0 if is_open else span[1], sentence, f"event {number}")
        events.append(Event(event.start, OPEN_END, sentence) if is_open else event)
    return Annotation(duration, tuple(events))


def _youcook2(entry: dict[str, Any]) -> Annotation:
    steps = _annotations(entry, "a segment and a sentence")
    return _activitynet(
        {
            "duration": entry.get("duration"),
            "timestamps": [step.get("segment") for step in steps],
            "sentences": [step.get("sentence") for step in steps],
        }
    )


def is_json_lines(text: str) -> bool:
    """Whether a whole object fills the first line, and another line follows."""
    first, _, rest = text.strip().partition("\n")
    try:
        return bool(rest) and isinstance(limited_json(first, ""), dict)
    except InputError:
        goes_on = first.rstrip().endswith(("[", ",", ":"))
        return not goes_on and first.startswith('{"') and rest.lstrip().startswith('{"')


def _is_vitt(entry: Any) -> bool:
    return isinstance(entry, dict) and "id" in entry and isinstance(entry.get("annotations"), list)


def _vitt(
    path: Path, entries: Iterable[tuple[str, Any]], parse: Callable[[Any], Any]
) -> list[dict[str, Annotation]]:
    """A video's first entry goes to the first set, its second to the second, and so on."""
    sets: list[dict[str, Annotation]] = []
    seen: Counter[str] = Counter()
    problems = Problems(path)
    for place, written in entries:
        with problems.at(place):
            entry = parse(written)
            if not _is_vitt(entry):
                raise InputError(f"expected ViTT's layout {_VITT}")
            video_id, annotation = _checked_id(entry["id"]), _timeline(entry)
            if seen[video_id] == len(sets):
                sets.append({})
            sets[seen[video_id]][video_id] = annotation
            seen[video_id] += 1
    problems.raise_any()
    return sets


def _timeline(entry: dict[str, Any]) -> Annotation:
    tags = [
        (
            video_time(tag.get("timestamp"), f"timestamp {number}", MILLISECOND),
            checked_text(tag.get("tag"), f"tag {number}"),
        )
        for number, tag in enumerate(_annotations(entry, "a timestamp and a tag"), 1)
    ]
    tags.sort(key=lambda tag: tag[0])
    duration = _duration(entry)
    ends = [*(start for start, _ in tags[1:]), OPEN_END if duration is None else duration]
    events = (Event(start, end, text) for (start, text), end in zip(tags, ends, strict=False))
    return Annotation(duration, tuple(events))


def _transcript(entry: dict[str, Any]) -> tuple[Event, ...]:
    lines = zip(*_parallel_lists(entry, "start", "end", "text"), strict=True)
    return tuple(
        checked_event(start, end, text, f"line {number}")
        for number, (start, end, text) in enumerate(lines, 1)
    )


def _duration(entry: dict[str, Any]) -> float | None:
    return None if entry.get("duration") is None else video_time(entry["duration"], "duration")


def _annotations(entry: dict[str, Any], needs: str) -> list[dict[str, Any]]:
    (items,) = _parallel_lists(entry, "annotations")
    if not all(isinstance(item, dict) for item in items):
        raise InputError(f'each of "annotations" needs {needs}')
    return items


def _parallel_lists(entry: dict[str, Any], *keys: str) -> list[list[Any]]:
    for key in keys:
        if key not in entry:
            raise InputError(f'"{key}" is missing')
        if not isinstance(entry[key], list):
            raise InputError(f'"{key}" is not a list')
    if len({len(entry[key]) for key in keys}) > 1:
        raise InputError(" but ".join(f'{len(entry[key])} in "{key}"' for key in keys))
    check_event_count(len(entry[keys[0]]), "it")
    return [entry[key] for key in keys]
