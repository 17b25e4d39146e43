"""`score`: predictions against references, from files or from memory."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, get_args

from densecue.config.file_format import AS_FOUND, FileFormat
from densecue.errors import Allow, InputError, allowed, refuse
from densecue.formats.annotations import (
    OPEN_END,
    path_and_subset,
    read_annotation_sets,
    with_duration,
)
from densecue.formats.predictions import read_predictions
from densecue.jobs import Result
from densecue.metrics import Scorer, Scores
from densecue.metrics.mistakes import (
    Check,
    EventsByVideo,
    match_ids,
    require_fitting_predictions,
    require_real_references,
)
from densecue.metrics.scores import compare
from densecue.schema import ALL_METRICS, Annotation, Event, ScoringProtocol, ScoringTokenizer

Source = str | PathLike[str] | EventsByVideo


def score(
    predictions: Source,
    references: Source | Sequence[Source],
    protocol: ScoringProtocol = "activitynet",
    *,
    metrics: Collection[str] = ALL_METRICS,
    tokenizer: ScoringTokenizer = "auto",
    allow: Allow = (),
) -> Scores:
    """Score predictions against one set of references or several.

    Each is a path or a mapping from video id to a list of `Event`. A file with several annotation
    sets counts as several references. Without Java, `meteor` and `soda_c` are None. With it they
    take some seconds to start: leave them out of `metrics` for a quick result. The `stanford`
    tokenizer is the reference scorers' own, for exact figures, and needs Java. References that are
    not English are split by the `unicode` one, and have no `meteor` or `soda_c`. `allow` names the
    checks that may not refuse the input.
    """
    if isinstance(references, str) or not isinstance(references, Sequence):
        references = [references]
    metrics = [metrics] if isinstance(metrics, str) else metrics
    return score_each([predictions], references, protocol, metrics, tokenizer, allow)[0]


def score_files(
    predictions: str,
    other: str | None,
    reference_format: Mapping[str, Any],
    prediction_format: Mapping[str, Any],
    **options: Any,
) -> Result:
    """The command, whose `options` are those of `score`. `other` has predictions to compare."""
    results = score_each(
        [predictions, other] if other else [predictions],
        prediction_format=FileFormat.parse(prediction_format, "the command line"),
        reference_format=FileFormat.parse(reference_format, "the command line"),
        **options,
    )
    outcome = compare(*results) if other else results[0]
    return Result(outcome.to_json(), outcome.format())


def score_each(
    predictions: Sequence[Source],
    references: Sequence[Source],
    protocol: ScoringProtocol,
    metrics: Collection[str],
    tokenizer: ScoringTokenizer,
    allow: Allow,
    prediction_format: FileFormat = AS_FOUND,
    reference_format: FileFormat = AS_FOUND,
) -> list[Scores]:
    """The scores of each set of predictions, by one scorer, so that they can be compared."""
    allow = allowed(allow, get_args(Check))
    predicted = [
        read_predictions(Path(source), prediction_format)
        if isinstance(source, str | PathLike)
        else _require_events("predictions", source)
        for source in predictions
    ]
    sets: list[EventsByVideo] = []
    durations: dict[str, float] = {}
    notes: list[str] = []
    for source in references:
        name, found = _name(source, "references"), _read_references(source, reference_format)
        durations |= {video: a.duration for video, a in found[0].items() if a.duration}
        notes += _open_end_notes(name, found, allow)
        own = [_closed(videos, predicted) for videos in found]
        require_real_references(name, own, metrics, allow)
        sets += own
    for source, videos in zip(predictions, predicted, strict=True):
        require_fitting_predictions(_name(source, "predictions"), videos, sets, durations, allow)
    with Scorer(sets, protocol, metrics, tokenizer) as scorer:
        results = [scorer.score(videos) for videos in predicted]
    return [replace(scores, notes=(*notes, *scores.notes)) for scores in results]


def _name(source: Source, in_memory: str) -> str:
    return in_memory if isinstance(source, Mapping) else str(source)


def _read_references(source: Source, file_format: FileFormat) -> Sequence[Mapping[str, Annotation]]:
    if isinstance(source, str | PathLike):
        return read_annotation_sets(*path_and_subset(source), file_format)
    videos = _require_events("references", source)
    return [{video: Annotation(None, tuple(events)) for video, events in videos.items()}]


def _open_end_notes(
    name: str, sets: Sequence[Mapping[str, Annotation]], allow: Collection[str]
) -> list[str]:
    """A timeline gives only starts, so without a duration its last event has no end."""
    open_ended = {video for videos in sets for video in videos if _is_open(videos[video])}
    if not open_ended:
        return []
    problem = (
        f"{name} does not say when {len(open_ended)} of its videos end. Ending each last event "
        "with its latest prediction can raise the scores."
    )
    refuse("open_ends", allow, f'{problem} Add "duration" in seconds to each entry.')
    return [problem]


def _is_open(entry: Annotation) -> bool:
    return any(event.end == OPEN_END for event in entry.events)


def _closed(
    videos: Mapping[str, Annotation], predictions: Sequence[EventsByVideo]
) -> EventsByVideo:
    """The videos' events, where one without an end stops with its video's latest prediction."""
    ends = dict.fromkeys(videos, 0.0)
    for predicted in predictions if any(map(_is_open, videos.values())) else ():
        for predicted_id, video in match_ids(predicted, videos).items():
            ends[video] = max([ends[video], *(event.end for event in predicted[predicted_id])])
    return {video: with_duration(entry, ends[video]).events for video, entry in videos.items()}


def _require_events(subject: str, videos: object) -> EventsByVideo:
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
