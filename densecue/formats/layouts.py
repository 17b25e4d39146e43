"""The published JSON layouts: ActivityNet's, YouCook2's, ViTT's, and that of transcripts."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from densecue.config.file_format import FileFormat
from densecue.errors import InputError, suggest
from densecue.formats.advice import unknown_layout
from densecue.formats.problems import Problems, shown
from densecue.formats.text import limited_json
from densecue.formats.times import (
    MILLISECOND,
    SECOND,
    check_event_count,
    checked_event,
    checked_text,
    video_time,
)
from densecue.formats.units import (
    FRAME_COUNT_NAMES,
    RATE_NAMES,
    Frames,
    frames_resolved,
    named_unit,
    positive_number,
    with_fitting_duration,
)
from densecue.schema import Annotation, Event, valid_text

OPEN_END = math.inf
"""The end of an event that lasts to the end of a video whose duration the file does not give."""

_Record = TypeVar("_Record")
_VITT = "{id, annotations: [{timestamp, tag}]}"
_STEP_LISTS = ("annotations", "annotation")
CAPTION_KEYS = ("sentence", "caption", "description", "text", "label")


def require_subset(path: Path, subset: str | None, known: Collection[str] = ()) -> None:
    if subset is not None and not known:
        raise InputError(f"{path} has no subsets, so #{subset} picks nothing")
    if subset is not None and subset not in known:
        raise InputError(f"{path} has no subset {subset}. {suggest(subset, sorted(known))}")


def parse_json_or_lines(text: str, path: Path) -> tuple[Any, list[str]]:
    """The content, and where each of its entries is if it is a list. JSON lines become a list."""
    # ViTT's own file has the suffix .json, though it holds one object a line.
    if not is_json_lines(text):
        content = limited_json(text, str(path))
        count = len(content) if isinstance(content, list) else 1
        return content, [f"entry {number}" for number in range(1, count + 1)]
    entries, problems = {}, Problems(path)
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            with problems.at(place := f"line {number}"):
                entries[place] = limited_json(line, "it")
    problems.raise_any()
    return list(entries.values()), list(entries)


def is_vitt(content: Any) -> bool:
    entries = list(filter(_is_vitt, content if isinstance(content, list) else [content]))
    tags = [tag for entry in entries for tag in entry["annotations"]]
    return bool(entries) and (not tags or any(first_key(t, ("timestamp", "tag")) for t in tags))


def layout_annotations(
    content: Any, places: list[str], path: Path, subset: str | None, file_format: FileFormat
) -> list[dict[str, Annotation]]:
    if is_vitt(content):
        require_subset(path, subset)
        entries = content if isinstance(content, list) else [content]
        unit = named_unit(file_format) if file_format.time_unit else MILLISECOND
        return _vitt(path, zip(places, entries, strict=True), unit)

    database = content.get("database") if isinstance(content, dict) else None
    if not isinstance(database, dict) or "timestamps" in database:
        require_subset(path, subset)
        results = content.get("results") if isinstance(content, dict) else None
        if isinstance(results, dict) and "timestamps" not in results:
            raise InputError(f"{path} holds predictions, not annotations")
        _require_layout(path, content, ("timestamps", "sentences"))
        layout = "{id: {duration, timestamps, sentences}}"
        return [_videos(path, content, _activitynet, layout, file_format)]
    _require_layout(path, database, _STEP_LISTS)
    if subset is not None:
        subsets = {id_: str(v.get("subset")) for id_, v in database.items() if isinstance(v, dict)}
        require_subset(path, subset, set(subsets.values()))
        database = {id_: v for id_, v in database.items() if subsets.get(id_, subset) == subset}
    return [_videos(path, database, _youcook2, "{id: {duration, annotations}}", file_format)]


def first_key(entry: Any, keys: Iterable[str]) -> str | None:
    return next((key for key in keys if key in entry), None) if isinstance(entry, dict) else None


def _require_layout(path: Path, content: Any, keys: Collection[str]) -> None:
    """A file of another layout has one fault, not one for each entry."""
    if isinstance(content, list) and content:
        raise unknown_layout(path)
    entries = content.values() if isinstance(content, dict) else ()
    has_structure = any(isinstance(entry, dict | list | str) for entry in entries)
    if has_structure and not any(first_key(entry, keys) for entry in entries):
        raise unknown_layout(path)


def _videos(
    path: Path,
    content: Any,
    parse: Callable[[dict[str, Any], FileFormat], Annotation],
    layout: str,
    file_format: FileFormat,
) -> dict[str, Annotation]:
    if file_format.time_unit and isinstance(content, dict):
        # Asked once, so that a missing frame rate is one fault.
        named_unit(file_format, next(filter(None, map(_rate, content.values())), None))
    videos = by_video(path, content, lambda entry: parse(entry, file_format), layout)
    if file_format.time_unit:
        return videos
    frames = {
        video_id: Frames(file_format.frame_rate or rate, _number(entry, FRAME_COUNT_NAMES))
        for video_id, entry in content.items()
        if (rate := _rate(entry))
    }
    return frames_resolved(videos, frames, path)


def _number(entry: Any, keys: Iterable[str]) -> float | None:
    return positive_number(entry[key]) if (key := first_key(entry, keys)) else None


def _rate(entry: Any) -> float | None:
    return _number(entry, RATE_NAMES)


def transcripts(content: Any, path: Path, unit: Decimal = SECOND) -> dict[str, tuple[Event, ...]]:
    _require_layout(path, content, ("start", "end", "text"))
    return by_video(path, content, partial(_transcript, unit=unit), "{id: {start, end, text}}")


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


def _activitynet(entry: dict[str, Any], file_format: FileFormat) -> Annotation:
    spans, sentences = _parallel_lists(entry, "timestamps", "sentences")
    unit = named_unit(file_format, _rate(entry))
    duration, events = _duration(entry, min(unit, SECOND)), []
    for number, (span, sentence) in enumerate(zip(spans, sentences, strict=True), 1):
        if not isinstance(span, list) or len(span) != 2:
            raise InputError(f"timestamp {number} is {shown(span)}, not [start, end]")
        # This is how `inspect` writes an open end.
        is_open = span[1] is None and duration is None and number == len(spans)
        event = checked_event(span[0], 0 if is_open else span[1], sentence, f"event {number}", unit)
        events.append(Event(event.start, OPEN_END, sentence) if is_open else event)
    count = _number(entry, FRAME_COUNT_NAMES)
    if duration is None and count and file_format.time_unit == "frames":
        return Annotation(video_time(count, "duration", unit), tuple(events))
    return with_fitting_duration(Annotation(duration, tuple(events)), unit)


def _youcook2(entry: dict[str, Any], file_format: FileFormat) -> Annotation:
    """COIN's file and ActivityNet's own differ from it only in their keys."""
    steps = _annotations(entry, "a segment and a sentence", first_key(entry, _STEP_LISTS))
    named = file_format.columns.caption
    keys = [named] if isinstance(named, str) else CAPTION_KEYS
    key = next((key for key in keys if any(key in step for step in steps)), "")
    spans, sentences = ([step.get(name) for step in steps] for name in ("segment", key))
    return _activitynet(entry | {"timestamps": spans, "sentences": sentences}, file_format)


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
    path: Path, entries: Iterable[tuple[str, Any]], unit: Decimal
) -> list[dict[str, Annotation]]:
    """A video's first entry goes to the first set, its second to the second, and so on."""
    sets: list[dict[str, Annotation]] = []
    seen: Counter[str] = Counter()
    problems = Problems(path)
    for place, entry in entries:
        with problems.at(place):
            if not _is_vitt(entry):
                raise InputError(f"expected ViTT's layout {_VITT}")
            video_id, annotation = _checked_id(entry["id"]), _timeline(entry, unit)
            if seen[video_id] == len(sets):
                sets.append({})
            sets[seen[video_id]][video_id] = annotation
            seen[video_id] += 1
    problems.raise_any()
    return sets


def _timeline(entry: dict[str, Any], unit: Decimal) -> Annotation:
    tags = [
        (
            video_time(tag.get("timestamp"), f"timestamp {number}", unit),
            checked_text(tag.get("tag"), f"tag {number}"),
        )
        for number, tag in enumerate(_annotations(entry, "a timestamp and a tag"), 1)
    ]
    tags.sort(key=lambda tag: tag[0])
    duration = _duration(entry)
    ends = [*(start for start, _ in tags[1:]), OPEN_END if duration is None else duration]
    events = (Event(start, end, text) for (start, text), end in zip(tags, ends, strict=False))
    return Annotation(duration, tuple(events))


def _transcript(entry: dict[str, Any], unit: Decimal) -> tuple[Event, ...]:
    lines = zip(*_parallel_lists(entry, "start", "end", "text"), strict=True)
    return tuple(
        checked_event(start, end, text, f"line {number}", unit)
        for number, (start, end, text) in enumerate(lines, 1)
    )


def _duration(entry: dict[str, Any], unit: Decimal = SECOND) -> float | None:
    written = entry.get("duration")
    return None if written is None else video_time(written, "duration", unit)


def _annotations(entry: dict[str, Any], needs: str, key: str | None = None) -> list[dict[str, Any]]:
    (items,) = _parallel_lists(entry, key or "annotations")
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
