"""The published JSON layouts: ActivityNet's, YouCook2's, ViTT's, chapters and transcripts."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from densecue.config.file_format import FileFormat
from densecue.errors import InputError, suggest
from densecue.formats import times
from densecue.formats.text import Problems, limited_json, shown, unknown_layout
from densecue.formats.times import SECOND, checked_event, checked_text, named_unit, video_time
from densecue.schema import Annotation, Event, valid_text

OPEN_END = math.inf
"""The end of an event that lasts to the end of a video whose duration the file does not give."""

_Record = TypeVar("_Record")
_STEP_LISTS: tuple[str, ...] = ("annotations", "annotation")
_EVENT_LISTS = ("timestamps", "sentences", "chapters")
# Where VTG-LLM's and TimeChat's captions give an event's times before its sentence.
_TIME_IN_CAPTION = re.compile(r"(?:<time_token_\d+>\s*)+|(?<![\d.])[\d.]+ - [\d.]+ seconds,")


def caption_keys(file_format: FileFormat) -> list[str]:
    named = file_format.columns.caption
    usual = ["sentence", "caption", "description", "text", "label"]
    return [named] if isinstance(named, str) else usual


def require_subset(path: Path, subset: str | None, known: Collection[str] = ()) -> None:
    if subset is not None and not known:
        raise InputError(f"{path} has no subsets, so #{subset} picks nothing")
    if subset is not None and subset not in known:
        raise InputError(f"{path} has no subset {subset}. {suggest(subset, sorted(known))}")


def parse_json_or_lines(text: str, path: Path) -> Any:
    """JSON lines become a list. ViTT's own file is one, though it has the suffix `.json`."""
    if not _is_json_lines(text):
        return limited_json(text, str(path))
    entries, problems = [], Problems(path)
    for number, line in enumerate(text.split("\n"), 1):
        with problems.at(f"line {number}"):
            entries += [limited_json(line, "it")] if line.strip() else []
    problems.raise_any()
    return entries


def _is_json_lines(text: str) -> bool:
    """Whether a whole object fills the first line, and another line follows."""
    first, _, rest = text.strip().partition("\n")
    try:
        return bool(rest) and isinstance(limited_json(first, ""), dict)
    except InputError:
        goes_on = first.rstrip().endswith(("[", ",", ":"))
        return not goes_on and first.startswith('{"') and rest.lstrip().startswith('{"')


def is_listed_layout(content: Any) -> bool:
    """Whether the file has an entry for each video, so that it is no table of events."""
    return any(is_kind(e) for e in _entries(content) for is_kind in (_is_vitt, _is_ytdlp, _is_vtg))


def _entries(content: Any) -> list[Any]:
    """yt-dlp wraps those of a playlist, and VTG-LLM's files wrap theirs as COCO's do."""
    key = None if _is_vitt(content) else first_key(content, ("entries", "annotations"))
    content = content[key] if key and isinstance(content[key], list) else content
    return content if isinstance(content, list) else [content]


def layout_annotations(
    content: Any, path: Path, subset: str | None, file_format: FileFormat
) -> list[dict[str, Annotation]]:
    """One mapping for each annotation set."""
    if database := _wrapped(content, "database"):
        subsets = {id_: str(v.get("subset")) for id_, v in database.items() if isinstance(v, dict)}
        require_subset(path, subset, set(subsets.values()))
        content = {i: v for i, v in database.items() if subset in (None, subsets.get(i, subset))}
        parse, keys, layout = _youcook2, _STEP_LISTS, "duration, annotations"
    else:
        require_subset(path, subset)
        if is_listed_layout(content):
            return _listed(path, _entries(content), file_format)
        if _wrapped(content, "results"):
            raise InputError(f"{path} holds predictions, not annotations")
        parse, keys, layout = _activitynet, _EVENT_LISTS, "duration, timestamps, sentences"
    videos = _by_video(path, content, lambda entry: parse(entry, file_format), keys, layout)
    frames = {
        video_id: times.Frames(file_format.frame_rate or rate, _frame_count(entry))
        for video_id, entry in content.items()
        if (rate := _rate(entry)) and not file_format.time_unit
    }
    return [times.frames_resolved(videos, frames, path)]


def _wrapped(content: Any, key: str) -> dict[str, Any]:
    """The videos under this key, unless it is itself the id of a video."""
    videos = content.get(key) if isinstance(content, dict) else None
    return videos if isinstance(videos, dict) and "timestamps" not in videos else {}


def first_key(entry: Any, keys: Iterable[str]) -> str | None:
    return next((key for key in keys if key in entry), None) if isinstance(entry, dict) else None


def _rate(entry: dict[str, Any]) -> float | None:
    key = first_key(entry, times.RATE_NAMES)
    return times.positive_number(entry[key]) if key else None


def _frame_count(entry: dict[str, Any]) -> float | None:
    key = first_key(entry, times.FRAME_COUNT_NAMES)
    return times.positive_number(entry[key]) if key else None


def is_transcript(content: Any) -> bool:
    return isinstance(content, dict) and isinstance(content.get("start"), list)


def transcripts(content: Any, path: Path, unit: Decimal) -> dict[str, tuple[Event, ...]]:
    """A file that holds one transcript with no id goes by its own name."""
    content = {path.stem: content} if is_transcript(content) else content
    keys = ("start", "end", "text")
    return _by_video(path, content, partial(_transcript, unit=unit), keys, ", ".join(keys))


def _by_video(
    path: Path, content: Any, parse: Callable[[Any], _Record], keys: Collection[str], layout: str
) -> dict[str, _Record]:
    """Parse each entry. A file in which none has any of `keys` has one fault, not one for each."""
    entries = content.values() if isinstance(content, dict) else ()
    has_structure = any(isinstance(entry, dict | list | str) for entry in entries)
    is_other = has_structure and not any(first_key(entry, keys) for entry in entries)
    if is_other or (isinstance(content, list) and content):
        raise unknown_layout(path)
    expected = "expected the layout {id: {" + layout + "}}"
    if not isinstance(content, dict):
        raise InputError(f"{path}: {expected}")
    if not content:
        raise InputError(f"{path} holds no video")
    records, problems = {}, Problems(path)
    for video_id, entry in content.items():
        with problems.at(f"video {video_id if isinstance(video_id, str) else shown(video_id)}"):
            if not isinstance(entry, dict):
                raise InputError(expected)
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
    if "chapters" in entry and "timestamps" not in entry:
        return _chapters(entry, named_unit(file_format))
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
    count = _frame_count(entry)
    if duration is None and count and file_format.time_unit == "frames":
        return Annotation(video_time(count, "duration", unit), tuple(events))
    return times.with_fitting_duration(Annotation(duration, tuple(events)), unit)


def _youcook2(entry: dict[str, Any], file_format: FileFormat) -> Annotation:
    """COIN's file and ActivityNet's own differ from it only in their keys."""
    key = first_key(entry, _STEP_LISTS) or "annotations"
    steps = _annotations(entry, key, "a segment and a sentence")
    if steps and not any("segment" in step for step in steps):
        raise InputError('no annotation has a "segment", so the file has no times')
    key = next((key for key in caption_keys(file_format) if any(key in step for step in steps)), "")
    spans, sentences = ([step.get(name) for step in steps] for name in ("segment", key))
    return _activitynet(entry | {"timestamps": spans, "sentences": sentences}, file_format)


def _is_vitt(entry: Any) -> bool:
    tags = entry.get("annotations") if first_key(entry, ["id"]) else None
    keys = ("timestamp", "tag")
    return isinstance(tags, list) and (not tags or any(first_key(tag, keys) for tag in tags))


def _is_ytdlp(entry: Any) -> bool:
    keys = ("chapters", "extractor", "formats")
    return bool(first_key(entry, keys)) and isinstance(entry.get("id"), str)


def _is_vtg(entry: Any) -> bool:
    return isinstance(entry, dict) and {"image_id", "segments", "caption"} <= entry.keys()


def _listed(path: Path, entries: list[Any], file_format: FileFormat) -> list[dict[str, Annotation]]:
    """A video's first entry goes to the first set, its second to the second, and so on."""
    sets: list[dict[str, Annotation]] = []
    seen: Counter[str] = Counter()
    problems = Problems(path)
    for number, entry in enumerate(entries, 1):
        with problems.at(f"entry {number}"):
            if _is_vtg(entry):
                video_id, annotation = _checked_id(entry["image_id"]), _vtg(entry, file_format)
            elif _is_ytdlp(entry):
                if entry.get("_type") == "playlist":
                    continue
                video_id, annotation = _checked_id(entry["id"]), _chapters(entry, SECOND)
            elif first_key(entry, ["id"]):
                video_id, annotation = _checked_id(entry["id"]), _vitt(entry, file_format)
            else:
                raise InputError("expected ViTT's layout {id, annotations: [{timestamp, tag}]}")
            if seen[video_id] == len(sets):
                sets.append({})
            sets[seen[video_id]][video_id] = annotation
            seen[video_id] += 1
    problems.raise_any()
    if not any(video.events for videos in sets for video in videos.values()):
        raise InputError(f"{path} holds no chapters or other events")
    return sets


def _vitt(entry: dict[str, Any], file_format: FileFormat) -> Annotation:
    tags = _annotations(entry, "annotations", "a timestamp and a tag")
    unit = named_unit(file_format) if file_format.time_unit else times.MILLISECOND
    return _timeline([(tag.get("timestamp"), tag.get("tag")) for tag in tags], entry, unit)


def _vtg(entry: dict[str, Any], file_format: FileFormat) -> Annotation:
    parts = _TIME_IN_CAPTION.split(checked_text(entry["caption"], "the video"))
    lists = {"timestamps": entry["segments"], "sentences": [p.strip() for p in parts if p.strip()]}
    return _activitynet(entry | lists, file_format)


def _chapters(entry: dict[str, Any], unit: Decimal) -> Annotation:
    """Chapter-Llama's `{start: title}`, or yt-dlp's list, which is null for a video with none."""
    if isinstance(chapters := entry.get("chapters") or {}, dict):
        return _timeline(list(chapters.items()), entry, unit)
    events = (
        checked_event(c.get("start_time"), c.get("end_time"), c.get("title"), f"chapter {n}", unit)
        for n, c in enumerate(_annotations(entry, "chapters", "times and a title"), 1)
    )
    # yt-dlp fills a gap before the first chapter with one that has no title.
    titled = (event for event in events if not event.sentence.startswith("<Untitled Chapter"))
    return Annotation(_duration(entry), tuple(titled))


def _timeline(written: list[tuple[Any, Any]], entry: dict[str, Any], unit: Decimal) -> Annotation:
    """From starts and texts. Each event ends where the next starts."""
    tags = [
        (video_time(start, f"timestamp {number}", unit), checked_text(text, f"tag {number}"))
        for number, (start, text) in enumerate(written, 1)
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


def _annotations(entry: dict[str, Any], key: str, needs: str) -> list[dict[str, Any]]:
    (items,) = _parallel_lists(entry, key)
    if not all(isinstance(item, dict) for item in items):
        raise InputError(f'each of "{key}" needs {needs}')
    return items


def _parallel_lists(entry: dict[str, Any], *keys: str) -> list[list[Any]]:
    for key in keys:
        if key not in entry:
            raise InputError(f'"{key}" is missing')
        if not isinstance(entry[key], list):
            raise InputError(f'"{key}" is not a list')
    if len({len(entry[key]) for key in keys}) > 1:
        raise InputError(" but ".join(f'{len(entry[key])} in "{key}"' for key in keys))
    times.check_event_count(len(entry[keys[0]]), "it")
    return [entry[key] for key in keys]
