"""Score predictions in one call, from files or from memory."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from densecue.data.annotations import (
    OPEN_END,
    path_and_subset,
    read_annotation_sets,
    read_annotations,
    with_duration,
)
from densecue.data.predictions import read_predictions
from densecue.errors import InputError
from densecue.metrics import Scorer, Scores
from densecue.metrics.inputs import EventsByVideo
from densecue.metrics.video_ids import match_ids
from densecue.schema import METRICS, Event, ScoringProtocol, ScoringTokenizer

Source = str | PathLike[str] | Mapping[str, Sequence[Event]]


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
    return replace(scores, notes=(*notes, *scores.notes))


def load_references(path: Path) -> EventsByVideo:
    """The events of a file's first annotation set."""
    return {video: entry.events for video, entry in read_annotations(path).items()}


def load_reference_sets(
    sources: Sequence[Source], predictions: Sequence[EventsByVideo]
) -> tuple[list[EventsByVideo], list[str]]:
    """One mapping for each annotation set of each source, and notes for the user."""
    sets: list[EventsByVideo] = []
    notes = []
    for source in sources:
        if not isinstance(source, str | PathLike):
            sets.append(_require_events("references", source))
            continue
        found = read_annotation_sets(*path_and_subset(source))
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
    return sets, notes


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
