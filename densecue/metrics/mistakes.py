"""Match predictions with references, and refuse files whose scores would mean nothing."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from statistics import fmean, median
from typing import Literal

from densecue.errors import InputError, how_to_allow, raise_problems, refuse
from densecue.formats.times import require_captions, require_inside
from densecue.identifiers import pair_ids
from densecue.metrics.protocols import MAX_PREDICTIONS, temporal_iou
from densecue.schema import Annotation, Event
from densecue.words import split_words

EventsByVideo = Mapping[str, Sequence[Event]]
Check = Literal["absent_videos", "open_ends", "placeholders", "reversed_spans", "time_unit"]

_RESPELLED = "ids were matched by ignoring the v_ prefix, a video file extension or the like"
_NAME_UNIT = (
    "Name the unit with --prediction-time-unit, or the references' with --time-unit; frames also "
    "need --prediction-frame-rate or --frame-rate."
)

_LOCALISATION = {"precision", "recall", "f1", "matched_f1"}
_NO_CAPTION = re.compile(r"|none|null|nan|n ?a|placeholder|dummy|tbd|todo|unknown|hidden")
# What holds for fewer videos than this may be chance.
_SEVERAL = 3
# Frames, milliseconds and minutes are at least this many times the seconds, or the reverse.
_OTHER_UNIT = 10
# Models that write times as tokens cut each video into this many parts.
_PARTS = {1: "shares", 100: "hundredths", 300: "300ths", 1000: "thousandths"}
_VIDEOS_TRIED, _EVENTS_TRIED = 300, 30


def align_references(files: Sequence[EventsByVideo]) -> tuple[list[EventsByVideo], list[str]]:
    """The files with one spelling for each video, and notes for the user."""
    if not files or not all(files):
        raise InputError("references: need at least one file, and at least one video in each")
    known: set[str] = set()
    aligned: list[EventsByVideo] = []
    notes: list[str] = []
    # In an order of their own, so that the spelling kept does not depend on the caller's.
    for file in sorted((_checked("references", file) for file in files), key=sorted):
        matches = match_ids(file, known)
        notes += note(f"Some reference {_RESPELLED}", _respellings(matches))
        aligned.append({matches.get(video, video): events for video, events in file.items()})
        known.update(aligned[-1])
    empty = sorted({video for file in aligned for video in file if not file[video]})
    notes += note("Reference videos with no event score 0", empty)
    return aligned, notes + _reversal_notes("reference", aligned)


def align_predictions(
    predictions: EventsByVideo, reference_ids: Collection[str], name: str = "predictions"
) -> tuple[EventsByVideo, list[str]]:
    """The predictions that count, under the references' ids, and notes for the user."""
    checked = _checked(name, predictions)
    matches = match_ids(checked, reference_ids)
    if not matches:
        raise InputError(
            f"{name} and the references have no video id in common. "
            f"Predictions: {_listing(checked)}. References: {_listing(reference_ids)}."
        )
    aligned = {known: checked[video][:MAX_PREDICTIONS] for video, known in matches.items()}
    unknown = [video for video in checked if video not in matches]
    empty = [video for video, events in aligned.items() if not events]
    capped = [video for video in matches if len(checked[video]) > MAX_PREDICTIONS]
    return aligned, [
        *note(f"Some predicted {_RESPELLED}", _respellings(matches)),
        *note("Predicted videos with no reference were ignored", unknown),
        *note("Videos with an empty list of predictions score 0", empty),
        *note(f"The protocols count only the first {MAX_PREDICTIONS:,} predictions of", capped),
        *_reversal_notes("predicted", [aligned]),
    ]


def match_ids(ids: Collection[str], known: Collection[str]) -> dict[str, str]:
    """Map each of `ids` to its counterpart in `known`, one to one. Exact matches win."""
    matches = {video_id: video_id for video_id in ids if video_id in known}
    if len(matches) == len(ids):
        return matches
    others = pair_ids([i for i in ids if i not in matches], [k for k in known if k not in matches])
    claimed: dict[str, str] = {}
    for video_id, known_id in others.items():
        if claimed.setdefault(known_id, video_id) != video_id:
            raise InputError(
                f"the ids {claimed[known_id]} and {video_id} both mean the video {known_id}"
            )
    return matches | others


def _checked(subject: str, videos: EventsByVideo) -> dict[str, list[Event]]:
    """A copy with times as Python floats: NumPy's float32 would round the overlaps differently."""
    problems = [
        f"video {video}: event {number} spans {event.start} to {event.end}; times must be finite"
        for video, events in videos.items()
        for number, event in enumerate(events, 1)
        if not (math.isfinite(event.start) and math.isfinite(event.end))
    ]
    raise_problems(subject, problems)
    return {
        video: [Event(float(event.start), float(event.end), event.sentence) for event in events]
        for video, events in videos.items()
    }


def _respellings(matches: Mapping[str, str]) -> list[str]:
    return [f"{video} as {known}" for video, known in matches.items() if video != known]


def _reversal_notes(side: str, files: Sequence[EventsByVideo]) -> list[str]:
    text = f"Reversed {side} spans count but overlap nothing, as in the protocols. They are in"
    videos = {v for file in files for v in file if any(e.end < e.start for e in file[v])}
    return note(text, sorted(videos))


def _all_events(files: Iterable[EventsByVideo]) -> list[Event]:
    return [event for file in files for events in file.values() for event in events]


def all_captions(files: Iterable[EventsByVideo]) -> list[str]:
    return [event.sentence for event in _all_events(files)]


def reference_counts(files: Sequence[EventsByVideo]) -> Counter[str]:
    """Each video's number of events, over all files."""
    return Counter(video for file in files for video in file for _ in file[video])


def note(text: str, names: Collection[str]) -> list[str]:
    """A note that ends with the first few names, or none if there are none."""
    return [f"{text}: {_listing(names)}."] if names else []


def _listing(names: Collection[str]) -> str:
    shown = ", ".join(islice(names, 3)) or "none"
    return shown if len(names) <= 3 else f"{shown} and {len(names) - 3} more"


def require_real_references(
    name: str, files: Sequence[EventsByVideo], metrics: Collection[str], allow: Collection[str]
) -> None:
    """Hidden test sets are published with placeholders for their captions, their spans or both."""
    for file in files:
        if sign := _placeholder_sign(file, needs_captions=not _LOCALISATION.issuperset(metrics)):
            problem = f"{name}: the references are placeholders, as for a hidden test set: {sign}."
            refuse("placeholders", allow, problem)
        _require_forward_spans(name, file, allow)


def require_fitting_predictions(
    name: str,
    predictions: EventsByVideo,
    files: Sequence[EventsByVideo],
    durations: Mapping[str, float],
    allow: Collection[str],
) -> None:
    """Refuse predictions that cannot have been meant for these references."""
    advice = "Name the right one with --prediction-column caption=NAME."
    require_captions(name, _all_events([predictions]), advice)
    references = {v: events for file in align_references(files)[0] for v, events in file.items()}
    durations = {video: durations[id_] for id_, video in match_ids(durations, references).items()}
    predicted, _ = align_predictions(predictions, references, name)
    if 2 * len(predicted) < len(references):
        problem = (
            f"{name} has only {len(predicted)} of the {len(references)} reference videos, so its "
            "scores would not be this split's. Predict the rest, or give these videos' references."
        )
        refuse("absent_videos", allow, problem)
    _require_forward_spans(name, predicted, allow)
    # Placeholders say nothing about the unit.
    if {"time_unit", "placeholders"}.isdisjoint(allow):
        cause = _sign_of_other_unit(predicted, references, durations)
        videos = {id_: Annotation(durations.get(id_), tuple(e)) for id_, e in predicted.items()}
        require_inside(name, videos, f"{cause or _NAME_UNIT} {how_to_allow('time_unit')}")
        if cause:
            refuse("time_unit", allow, f"{name}: one side's times may not be seconds. {cause}")


def _placeholder_sign(file: EventsByVideo, needs_captions: bool) -> str | None:
    if not (events := _all_events([file])):
        return "no video has an event" if file else None
    spans = {(event.start, event.end) for event in events}
    captions = {event.sentence for event in events}
    if all(start == end for start, end in spans):
        return "no event has a length"
    says_nothing = all(_NO_CAPTION.fullmatch(" ".join(split_words(text))) for text in captions)
    is_several = len(file) >= _SEVERAL
    if len(spans) == 1 and (says_nothing or (is_several and len(captions) == 1)):
        first = events[0]
        return f"every event is {first.sentence!r} from {first.start:g} to {first.end:g} s"
    if is_several and spans == {(0, 1)}:
        return "every event is from 0 to 1 s"
    if needs_captions and says_nothing:
        return f"every caption is like {events[0].sentence!r}, so only the spans can be scored"
    if needs_captions and is_several and len(captions) == 1 and not any(s for s, _ in spans):
        return f"every event is {events[0].sentence!r} from the video's start"
    return None


def _require_forward_spans(name: str, videos: EventsByVideo, allow: Collection[str]) -> None:
    """A model may reverse a span now and then. The protocols score that as a miss."""
    events = _all_events([videos])
    backward = [event for event in events if event.end < event.start]
    if len(backward) > max(1, len(events) / 4):
        problem = (
            f"{name}: {len(backward)} of {len(events)} spans end before they start, such as "
            f"{backward[0].start:g} to {backward[0].end:g}. They may be a start and a length, or "
            "swapped. Write them as [start, end]."
        )
        refuse("reversed_spans", allow, problem)


def _sign_of_other_unit(
    predicted: EventsByVideo, references: EventsByVideo, durations: Mapping[str, float]
) -> str | None:
    """Whether the times fit the references far better in another unit. The ids are the same."""
    usable = (v for v in predicted if _last_end(predicted[v]) > 0 and _last_end(references[v]) > 0)
    tried = {video: predicted[video] for video in islice(usable, _VIDEOS_TRIED)}
    if not tried:
        return None

    def overlaps(factors: Mapping[str, float]) -> list[float]:
        return [
            max(temporal_iou(scaled, true) for true in references[video])
            for video, factor in factors.items()
            for event in tried[video][:_EVENTS_TRIED]
            for scaled in [Event(factor * event.start, factor * event.end, "")]
        ]

    as_given = overlaps(dict.fromkeys(tried, 1.0))
    # The fewer the events, the more another unit can gain by chance.
    best, cause = fmean(as_given) + 0.03 + 0.7 / math.sqrt(len(as_given)), None
    lengths = {video: durations.get(video) or _last_end(references[video]) for video in tried}
    ends = {video: _last_end(events) for video, events in tried.items()}

    # A few wild times do not rule a unit out.
    latest = sorted(ends.values())[int(0.95 * len(ends))]
    for parts, unit in _PARTS.items():
        if parts / 3 < latest <= 1.05 * parts:
            overlap = fmean(overlaps({video: length / parts for video, length in lengths.items()}))
            if overlap > best:
                best = overlap
                cause = (
                    f"The predictions end by {latest:g} whatever the duration, and fit the "
                    f"references far better as {unit} of each video. Multiply them by duration / "
                    f"{parts}."
                )

    ratio = median(ends[video] / _last_end(references[video]) for video in tried)
    is_far, is_several = not 1 / _OTHER_UNIT < ratio < _OTHER_UNIT, len(tried) >= _SEVERAL
    overruns = is_several and median(ends[video] / lengths[video] for video in tried) > 1.5
    fits_better = (is_far or overruns) and fmean(overlaps(dict.fromkeys(tried, 1 / ratio))) > best
    if fits_better or (is_far and is_several and not cause):
        cause = (
            f"A typical video's predictions end at {ratio:.3g} times its references. {_NAME_UNIT}"
        )
    return cause


def _last_end(events: Sequence[Event]) -> float:
    return max((event.end for event in events), default=0.0)
