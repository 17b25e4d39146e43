"""Score predictions in one call, from files or from memory."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from os import PathLike
from pathlib import Path
from statistics import median

from densecue.config.file_format import AS_FOUND, FileFormat
from densecue.errors import InputError
from densecue.formats.annotations import (
    OPEN_END,
    path_and_subset,
    read_annotation_sets,
    read_annotations,
    with_duration,
)
from densecue.formats.plausibility import require_captions, require_inside
from densecue.formats.predictions import read_predictions
from densecue.metrics import Scorer, Scores
from densecue.metrics.inputs import EventsByVideo
from densecue.metrics.video_ids import match_ids
from densecue.schema import METRICS, Annotation, Event, ScoringProtocol, ScoringTokenizer

Source = str | PathLike[str] | Mapping[str, Sequence[Event]]

# Frames and milliseconds are at least this many times the seconds.
_OTHER_UNIT = 10
_NAME_UNIT = (
    "Name the unit with --prediction-time-unit, or the references' with --time-unit; frames also "
    "need --prediction-frame-rate or --frame-rate."
)


def score(
    predictions: Source,
    references: Source | Sequence[Source],
    protocol: ScoringProtocol = "activitynet",
    *,
    metrics: Collection[str] = METRICS,
    tokenizer: ScoringTokenizer = "nltk",
) -> Scores:
    """Score predictions against one set of references or several.

    Each is a path or a mapping from video id to a list of `Event`. A file with several annotation
    sets counts as several references. Without Java, `meteor` and `soda_c` are None. With it they
    take some seconds to start: leave them out of `metrics` for a quick result. The `stanford`
    tokenizer is the reference scorers' own, for exact figures, and needs Java.
    """
    if isinstance(predictions, str | PathLike):
        predictions = read_predictions(Path(predictions))
    predicted = _require_events("predictions", predictions)
    if isinstance(references, str | PathLike) or not isinstance(references, Sequence):
        references = [references]
    names = [metrics] if isinstance(metrics, str) else metrics
    sets, notes = load_reference_sets(references, [predicted])
    with Scorer(sets, protocol, names, tokenizer) as scorer:
        scores = scorer.score(predicted)
    return replace(scores, notes=(*notes, *scores.notes, *cider_notes(sets, names)))


def load_references(path: Path) -> EventsByVideo:
    """The events of a file's first annotation set."""
    return {video: entry.events for video, entry in read_annotations(path).items()}


def load_reference_sets(
    sources: Sequence[Source],
    predictions: Sequence[EventsByVideo],
    file_format: FileFormat = AS_FOUND,
    names: Sequence[str] = (),
) -> tuple[list[EventsByVideo], list[str]]:
    """One mapping for each annotation set of each source, and notes for the user.

    Predictions that cannot be of these videos are refused, under their `names`.
    """
    sets: list[EventsByVideo] = []
    notes = []
    durations: dict[str, float] = {}
    for source in sources:
        if not isinstance(source, str | PathLike):
            sets.append(_require_events("references", source))
            continue
        found = read_annotation_sets(*path_and_subset(source), file_format)
        durations |= {video: a.duration for video, a in found[0].items() if a.duration}
        open_ended = {
            video
            for videos in found
            for video, entry in videos.items()
            if any(event.end == OPEN_END for event in entry.events)
        }
        ends = _last_predicted_ends(found[0], predictions) if open_ended else {}
        sets += [
            {video: with_duration(a, ends.get(video, 0.0)).events for video, a in videos.items()}
            for videos in found
        ]
        if open_ended:
            notes.append(
                f"Warning: {source} does not say when {len(open_ended)} of its videos end, so the "
                "last event of each was ended with its latest prediction, which can raise the "
                'scores. For exact ones, add "duration" in seconds to each entry.'
            )
    known = {video: events for videos in sets for video, events in videos.items()}
    for name, predicted in zip(names or repeat("predictions"), predictions, strict=False):
        notes += _check_predictions(name, predicted, known, durations)
    return sets, notes


def _check_predictions(
    name: str, predicted: EventsByVideo, references: EventsByVideo, durations: Mapping[str, float]
) -> list[str]:
    """Where no duration shows that the units differ, the references' times only suggest it."""
    events = (event for events in predicted.values() for event in events)
    require_captions(name, events, "Name the right one with --prediction-column caption=NAME.")
    try:
        matched = {known: predicted[id_] for id_, known in match_ids(predicted, references).items()}
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    videos = {id_: Annotation(durations.get(id_), tuple(found)) for id_, found in matched.items()}
    require_inside(name, videos, _NAME_UNIT)
    ends = (
        [max((event.end for event in side), default=0) for side in (found, references[id_])]
        for id_, found in matched.items()
    )
    ratio = median([ours / theirs for ours, theirs in ends if ours > 0 and theirs > 0] or [1])
    if 1 / _OTHER_UNIT < ratio < _OTHER_UNIT:
        return []
    return [
        f"Warning: in a typical video, {name} ends at {ratio:.3g} times the references' last "
        f"time. One side's times may not be seconds. {_NAME_UNIT}"
    ]


def cider_notes(sets: Sequence[EventsByVideo], metrics: Collection[str]) -> list[str]:
    counts: Counter[str] = Counter()
    for videos in sets:
        counts.update({video: len(events) for video, events in videos.items()})
    lone = sum(count == 1 for count in counts.values())
    if not lone or "cider" not in metrics:
        return []
    return [
        f"Warning: videos with one reference event: {lone} of {len(counts)}. CIDEr weighs words by "
        "how they differ among a video's own events, so there even a perfect prediction scores 0."
    ]


def _last_predicted_ends(
    videos: Collection[str], predictions: Sequence[EventsByVideo]
) -> dict[str, float]:
    ends: dict[str, float] = {}
    for predicted in predictions:
        for predicted_id, video in match_ids(predicted, videos).items():
            ends[video] = max([ends.get(video, 0.0), *(e.end for e in predicted[predicted_id])])
    return ends


def _require_events(subject: str, videos: object) -> Mapping[str, Sequence[Event]]:
    expected = f"{subject}: expected a path, or a mapping from video id to a list of densecue.Event"
    if not isinstance(videos, Mapping):
        raise InputError(expected)
    for video, events in videos.items():
        if not (
            isinstance(video, str)
            and isinstance(events, list | tuple)
            and all(isinstance(event, Event) for event in events)
        ):
            raise InputError(f"{expected}; the entry {video!r} is something else")
    return videos
