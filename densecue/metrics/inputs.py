"""Check references and predictions, bring them under the same ids, and say what was odd."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice

from densecue.errors import InputError, raise_problems
from densecue.identifiers import pair_ids
from densecue.metrics.protocols import MAX_PREDICTIONS
from densecue.schema import Event

EventsByVideo = Mapping[str, Sequence[Event]]

_RESPELLED = "ids were matched by ignoring the v_ prefix, a video file extension or the like"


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
    videos = {v for file in files for v in file if any(e.end < e.start for e in file[v])}
    text = f"Reversed {side} spans count but overlap nothing, as in the protocols. They are in"
    return note(text, sorted(videos))


def all_events(files: Iterable[EventsByVideo]) -> list[Event]:
    return [event for file in files for events in file.values() for event in events]


def all_captions(files: Iterable[EventsByVideo]) -> list[str]:
    return [event.sentence for event in all_events(files)]


def reference_counts(files: Sequence[EventsByVideo]) -> Counter[str]:
    """Each video's number of events, over all files."""
    return Counter(video for file in files for video in file for _ in file[video])


def note(text: str, names: Collection[str]) -> list[str]:
    """A note that ends with the first few names, or none if there are none."""
    return [f"{text}: {_listing(names)}."] if names else []


def _listing(names: Collection[str]) -> str:
    shown = ", ".join(islice(names, 3)) or "none"
    return shown if len(names) <= 3 else f"{shown} and {len(names) - 3} more"
