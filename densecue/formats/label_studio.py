"""Events as Label Studio's tasks, and its JSON export as annotations.

Its timeline counts frames from 1, at whatever rate the task names. An event is two results with
one id: a range of frames, and its text.
"""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from densecue.config.file_format import FileFormat
from densecue.errors import InputError
from densecue.formats.text import Problems
from densecue.formats.times import check_event_count, checked_event, positive_number, video_time
from densecue.schema import Annotation, Event, valid_text

logger = logging.getLogger(__name__)

CONFIGURATION = """\
<View>
  <TimelineLabels name="events" toName="video">
    <Label value="Event" background="#2b7bba"/>
  </TimelineLabels>
  <Video name="video" value="$video" frameRate="$fps" height="360" timelineHeight="280"/>
  <TextArea name="caption" toName="video" perRegion="true" required="true" editable="true"
            maxSubmissions="1" rows="2" displayMode="region-list" placeholder="What happens here?"/>
</View>
"""
# At the video's own rate, the timeline would show only a few seconds at a time.
_FPS = 4
_LOCAL_FILES = "/data/local-files/?d="
# Where Label Studio keeps a file that was uploaded, and the mark that it puts before its name.
_UPLOADED = re.compile(r"^/data/upload/\d+/([0-9a-f]{8}-)?")


class Draft(NamedTuple):
    id: str
    path: Path
    duration: float
    events: Sequence[Event]

    @property
    def confidence(self) -> float:
        return fmean([event.confidence or 0 for event in self.events] or [0])


def videos_folder(paths: Sequence[Path]) -> Path:
    """Label Studio serves it, with its parent as the document root."""
    return Path(os.path.commonpath([os.path.abspath(path.parent) for path in paths]))


def tasks(drafts: Sequence[Draft], folder: Path, model: str) -> list[dict[str, Any]]:
    """The least confident first, which is the order in which Label Studio offers them."""
    return [_task(d, folder, model) for d in sorted(drafts, key=lambda draft: draft.confidence)]


def _task(draft: Draft, folder: Path, model: str) -> dict[str, Any]:
    results = []
    for number, event in enumerate(draft.events):
        first, last = _frames(event.start, event.end, _FPS)
        region, ranges = (
            {"id": f"event{number}", "to_name": "video"},
            [{"start": first, "end": last}],
        )
        values = {
            ("events", "timelinelabels"): {"timelinelabels": ["Event"]},
            ("caption", "textarea"): {"text": [valid_text(event.sentence)]},
        }
        results += [
            region | {"from_name": name, "type": kind, "value": {"ranges": ranges} | value}
            for (name, kind), value in values.items()
        ]
    data = {
        "video": _LOCAL_FILES + quote(os.fsencode(os.path.relpath(draft.path, folder.parent))),
        "video_id": valid_text(draft.id),
        "duration": draft.duration,
        "fps": _FPS,
        # A span that nobody moves comes back with these times, and not rounded to frames.
        "drafted_spans": {f"event{n}": [e.start, e.end] for n, e in enumerate(draft.events)},
    }
    drafted = {"model_version": f"model-labelled by {model}", "score": draft.confidence}
    return {"data": data, "predictions": [drafted | {"result": results}]}


def _frames(start: float, end: float, fps: float) -> tuple[int, int]:
    first = round(start * fps) + 1
    return first, max(first, round(end * fps))


def is_export(content: Any) -> bool:
    task = content[0] if isinstance(content, list) and content else content
    if not isinstance(task, dict):
        return False
    has_work = "annotations" in task or "predictions" in task
    return (isinstance(task.get("data"), dict) and has_work) or {"annotation_id", "lead_time"} <= {
        *task
    }


def exported_annotations(
    content: Any, path: Path, file_format: FileFormat
) -> list[dict[str, Annotation]]:
    """Only what people submitted. Of a video's several annotations, the latest comes first."""
    by_video, problems = defaultdict[str, list[tuple[Any, Annotation]]](list), Problems(path)
    content = content if isinstance(content, list) else [content]
    for number, task in enumerate(content, 1):
        if isinstance(task, dict) and "annotation_id" in task:
            raise InputError(f"{path} is Label Studio's JSON-MIN. Export the project as JSON.")
        with problems.at(f"task {task.get('id', number) if isinstance(task, dict) else number}"):
            try:
                for each in _submitted(task):
                    rank = bool(each.get("ground_truth")), str(each.get("updated_at"))
                    found = _annotation(each["result"], task["data"], file_format)
                    by_video[_video_id(task["data"])].append((rank, found))
            except InputError:
                raise
            except (AttributeError, LookupError, TypeError, ValueError):
                raise InputError("it is not in the layout of Label Studio's JSON export") from None
    problems.raise_any()
    if not by_video:
        raise InputError(
            f"{path} holds Label Studio's tasks, but no annotation. Submit each task there, and "
            "give the project's JSON export."
        )
    if left_out := sum(not _submitted(task) for task in content):
        logger.info("%s: %d tasks were skipped or not submitted, and are left out", path, left_out)
    sets: list[dict[str, Annotation]] = [{} for _ in range(max(map(len, by_video.values())))]
    for video_id, own in by_video.items():
        for videos, (_, annotation) in zip(
            sets, sorted(own, key=lambda o: o[0])[::-1], strict=False
        ):
            videos[video_id] = annotation
    return sets


def _submitted(task: dict[str, Any]) -> list[dict[str, Any]]:
    return [each for each in task.get("annotations", []) if not each.get("was_cancelled")]


def _video_id(data: dict[str, Any]) -> str:
    """A task that densecue did not write goes by the path of its video."""
    name = data.get("video_id") or unquote(data.get("video") or data.get("video_url") or "")
    if not name:
        raise InputError('its data has no "video"')
    return _UPLOADED.sub("", valid_text(str(name)).removeprefix(_LOCAL_FILES))


def _annotation(results: list[Any], data: dict[str, Any], file_format: FileFormat) -> Annotation:
    regions = defaultdict[str, dict[str, Any]](dict)
    for result in results:
        # Relations between regions have no value.
        if "value" in result:
            regions[result["id"]] |= result["value"]
    check_event_count(len(regions), "it")
    has_texts = "drafted_spans" in data or any("text" in region for region in regions.values())
    events = []
    for region_id, region in regions.items():
        names = (
            region.get("text") if has_texts else region.get("timelinelabels", region.get("labels"))
        )
        for start, end in _spans(region_id, region, data, file_format):
            event = checked_event(start, end, " ".join(names or ()).strip(), f"region {region_id}")
            if not event.sentence:
                raise InputError(f"the region from {start:g} to {end:g} s has no caption")
            events.append(event)
    duration = data.get("duration")
    duration = None if duration is None else video_time(duration, "duration", Decimal(1))
    return Annotation(duration, tuple(sorted(events, key=lambda event: (event.start, event.end))))


def _spans(
    region_id: str, region: dict[str, Any], data: dict[str, Any], file_format: FileFormat
) -> list[tuple[float, float]]:
    """A region on a sound track is in seconds. A note on the whole video has no span."""
    if "ranges" not in region:
        return [(region["start"], region["end"])] if "start" in region else []
    if not (fps := file_format.frame_rate or positive_number(data.get("fps"))):
        raise InputError(
            "its regions are in frames. Give the frameRate of the project's Video tag, which is 24 "
            "by default, as --frame-rate or dataset.annotation_format.frame_rate."
        )
    ranges = [(part["start"], part["end"]) for part in region["ranges"]]
    drafted = data.get("drafted_spans", {}).get(region_id)
    if drafted and ranges == [_frames(drafted[0], drafted[1], fps)]:
        return [(drafted[0], drafted[1])]
    return [((first - 1) / fps, last / fps) for first, last in ranges]
