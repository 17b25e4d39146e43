"""Check references and predictions, bring them under the same ids, and say what was odd."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import islice

from densecue.errors import InputError, raise_problems
from densecue.metrics.protocols import MAX_PREDICTIONS
from densecue.metrics.video_ids import match_ids
from densecue.schema import Event

EventsByVideo = Mapping[str, Sequence[Event]]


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
        notes += _respelling_notes("reference", matches)
        aligned.append({matches.get(video, video): events for video, events in file.items()})
        known.update(aligned[-1])
    if empty := sorted({video for file in aligned for video in file if not file[video]}):
        notes.append(f"Reference videos with no event score 0: {_listing(empty)}.")
    notes += _reversal_notes("reference", aligned) + _script_notes("reference", aligned)
    return aligned, notes


def align_predictions(
    predictions: EventsByVideo, reference_ids: Collection[str]
) -> tuple[EventsByVideo, list[str]]:
    """The predictions that count, under the references' ids, and notes for the user."""
    checked = _checked("predictions", predictions)
    matches = match_ids(checked, reference_ids)
    if not matches:
        raise InputError(
            "the predictions and the references have no video id in common. "
            f"Predictions: {_listing(checked)}. References: {_listing(reference_ids)}."
        )
    aligned = {known: checked[video][:MAX_PREDICTIONS] for video, known in matches.items()}

    notes = _respelling_notes("predicted", matches)
    if unknown := [video for video in checked if video not in matches]:
        notes.append(f"Predicted videos with no reference were ignored: {_listing(unknown)}.")
    if empty := [video for video, events in aligned.items() if not events]:
        notes.append(f"Videos with an empty list of predictions score 0: {_listing(empty)}.")
    if capped := [video for video in matches if len(checked[video]) > MAX_PREDICTIONS]:
        notes.append(
            f"Warning: only a video's first {MAX_PREDICTIONS:,} predictions count. "
            f"Videos with more: {_listing(capped)}."
        )
    notes += _reversal_notes("predicted", [aligned])
    return aligned, notes + _script_notes("predicted", [aligned])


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


def _respelling_notes(side: str, matches: Mapping[str, str]) -> list[str]:
    changes = [f"{video} as {known}" for video, known in matches.items() if video != known]
    if not changes:
        return []
    return [
        f"Some {side} ids were matched by ignoring the v_ prefix or a video file extension, a "
        f"folder or the like: {_listing(changes)}."
    ]


def _owners(files: Sequence[EventsByVideo], is_odd: Callable[[Event], bool]) -> list[str]:
    """The video of each odd event."""
    videos = (item for file in files for item in file.items())
    return [video for video, events in videos for event in events if is_odd(event)]


def _reversal_notes(side: str, files: Sequence[EventsByVideo]) -> list[str]:
    owners = _owners(files, lambda event: event.end < event.start)
    if not owners:
        return []
    return [
        f"Warning: reversed {side} spans (end before start): {len(owners)}. As in the reference "
        f"scorers, they count but overlap nothing. Videos: {_listing(sorted(set(owners)))}."
    ]


def _script_notes(side: str, files: Sequence[EventsByVideo]) -> list[str]:
    owners = _owners(files, lambda event: _is_mostly_unscorable(event.sentence))
    if not owners:
        return []
    return [
        f"Warning: {side} captions with few or no scorable words: {len(owners)}. The protocols "
        "read only ASCII, so the caption scores of other scripts mean nothing, and two such "
        f"captions can match perfectly. Videos: {_listing(sorted(set(owners)))}."
    ]


def _is_mostly_unscorable(sentence: str) -> bool:
    if sentence.isascii():
        return False
    kept = [character.isascii() for character in sentence if character.isalpha()]
    return 2 * sum(kept) <= len(kept)


def _listing(names: Collection[str]) -> str:
    shown = ", ".join(islice(names, 3)) or "none"
    return shown if len(names) <= 3 else f"{shown} and {len(names) - 3} more"
