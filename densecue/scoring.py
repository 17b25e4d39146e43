"""Score predictions in one call, from files or from memory."""

from collections.abc import Collection, Mapping, Sequence
from os import PathLike
from pathlib import Path

from densecue.data.annotations import read_annotations
from densecue.data.predictions import read_predictions
from densecue.errors import InputError
from densecue.metrics import Scorer, Scores
from densecue.schema import METRICS, Event, ScoringProtocol

Source = str | PathLike[str] | Mapping[str, Sequence[Event]]


def score(
    predictions: Source,
    references: Source | Sequence[Source],
    protocol: ScoringProtocol = "activitynet",
    *,
    metrics: Collection[str] = METRICS,
) -> Scores:
    """Score predictions against one set of references or several.

    Each is a path or a mapping from video id to a list of `Event`. Without Java, `meteor` and
    `soda_c` are None. With it they take some seconds to start: leave them out of `metrics` for a
    quick result.
    """
    if isinstance(predictions, str | PathLike):
        predictions = read_predictions(Path(predictions))
    predicted = _require_events("predictions", predictions)
    if isinstance(references, str | PathLike) or not isinstance(references, Sequence):
        references = [references]
    names = [metrics] if isinstance(metrics, str) else metrics
    with Scorer([load_references(source) for source in references], protocol, names) as scorer:
        return scorer.score(predicted)


def load_references(source: Source) -> Mapping[str, Sequence[Event]]:
    if isinstance(source, str | PathLike):
        return {video: entry.events for video, entry in read_annotations(Path(source)).items()}
    return _require_events("references", source)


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
