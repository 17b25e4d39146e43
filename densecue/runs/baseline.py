"""What a model should beat: the blind guess and a linear probe.

Shapes: T frames, F feature width, C captions.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, groupby, islice, pairwise
from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter1d

from densecue.config.card import TRAIN_SPLIT
from densecue.config.recipe import Recipe
from densecue.data.profile import Labels, published_labels, training_labels
from densecue.data.shards import Shards
from densecue.data.splits import training_events
from densecue.families.corpus import average_into
from densecue.metrics import Scorer
from densecue.metrics.protocols import THRESHOLDS
from densecue.retrieval.text_space import event_rows
from densecue.schema import Event, ScoringProtocol, ScoringTokenizer, Video
from densecue.words import split_words

_MOST_VIDEOS, _MOST_FRAMES, _MOST_CAPTIONS = 2000, 256, 1000
# Against the sum of squares of one standardised dimension.
_PENALTY = 0.03
# Of a dimension's sum of squares: less scatter than this is float32's rounding.
_ROUNDING = 1e-12
# Of the median event's length: the window of the smoothing, and the shortest event kept.
_SMOOTHING, _SHORTEST = 1.0, 0.5
_HIGHEST_THRESHOLD = 0.6


def _frames(video: Video) -> np.ndarray:
    return average_into(video.features, min(len(video.features), _MOST_FRAMES))


def _ridge(scatter_FF: np.ndarray, cross_FC: np.ndarray, squares_F: np.ndarray) -> np.ndarray:
    """Solved for standardised dimensions, so that no scale matters. A constant one gets 0."""
    varies = scatter_FF.diagonal() > _ROUNDING * squares_F
    gains_F1 = np.where(varies, scatter_FF.diagonal(), np.inf)[:, None] ** -0.5
    penalised_FF = gains_F1 * scatter_FF * gains_F1.T + _PENALTY * np.eye(len(varies))
    return np.asarray(gains_F1 * np.linalg.solve(penalised_FF, gains_F1 * cross_FC))


@dataclass(frozen=True)
class Probe:
    captions: list[str]
    weights: np.ndarray
    """(F, C + 1). The last column is for lying in any event."""
    bias: np.ndarray
    threshold: float
    """Above it, a frame lies in an event."""
    event_seconds: float

    @classmethod
    def fit(cls, shards: Shards, training: Labels) -> "Probe":
        events = [event for _, own in training.values() for event in own]
        common = Counter(event.sentence for event in events).most_common(_MOST_CAPTIONS)
        columns = {caption: column for column, (caption, _) in enumerate(common)}
        # The frames get a last dimension of ones, so that the products hold the means too.
        width = shards.feature_recipe["width"] + 1
        gram, cross = np.zeros((width, width)), np.zeros((width, len(columns) + 1))
        stride = math.ceil(len(training) / _MOST_VIDEOS)
        for video, published in islice(shards.records(TRAIN_SPLIT), 0, None, stride):
            frames = np.pad(_frames(video).astype(float), ((0, 0), (0, 1)), constant_values=1)
            gram += frames.T @ frames
            inside = np.zeros(len(frames), bool)
            for event in training_events(published, video.duration):
                inside[rows := event_rows(video, event, len(frames))] = True
                if event.sentence in columns:
                    cross[:, columns[event.sentence]] += frames[rows].sum(axis=0)
            cross[:, -1] += frames[inside].sum(axis=0)
        mean, share = gram[-1, :-1] / gram[-1, -1], cross[-1] / gram[-1, -1]
        scatter = gram[:-1, :-1] - np.outer(gram[-1, :-1], mean)
        weights = _ridge(scatter, cross[:-1] - np.outer(mean, cross[-1]), gram.diagonal()[:-1])
        seconds = float(np.median([event.end - event.start for event in events]))
        bias, threshold = share - mean @ weights, min(_HIGHEST_THRESHOLD, float(share[-1]))
        return cls(list(columns), weights.astype(np.float32), bias, threshold, seconds)

    def _scores(self, video: Video) -> np.ndarray:
        return np.asarray(_frames(video) @ self.weights + self.bias)

    def find_events(self, video: Video) -> list[Event]:
        """The long enough runs of frames with one best caption."""
        scores_TC = self._scores(video)
        step = video.duration / len(scores_TC)
        window = 1 + 2 * round(_SMOOTHING * self.event_seconds / step / 2)
        scores_TC = uniform_filter1d(scores_TC, window, axis=0)
        labels = np.where(scores_TC[:, -1] >= self.threshold, scores_TC[:, :-1].argmax(axis=1), -1)
        events, start = [], 0.0
        for label, run in groupby(labels.tolist()):
            end = start + step * len(list(run))
            if label >= 0 and end - start >= _SHORTEST * self.event_seconds:
                events.append(Event(start, end, self.captions[label]))
            start = end
        return events

    def describe(self, video: Video, segments: Sequence[Event]) -> list[Event]:
        scores_TC = self._scores(video)[:, :-1]
        rows = (event_rows(video, event, len(scores_TC)) for event in segments)
        best = (scores_TC[own].sum(axis=0).argmax() for own in rows)
        return [
            Event(e.start, e.end, self.captions[c]) for e, c in zip(segments, best, strict=True)
        ]


# Spans are shares of a video's duration, in steps of 5%.
_SPANS = np.array(list(combinations(np.arange(21) / 20, 2)))
_VIDEOS_FOR_SPANS, _VIDEOS_FOR_CAPTION, _CAPTIONS_TRIED = 2000, 300, 12


@dataclass(frozen=True)
class BlindGuess:
    """The same events for every video."""

    spans: list[list[float]] | None
    """None if it is given the true ones."""
    caption: str

    @classmethod
    def fit(
        cls, training: Labels, protocol: ScoringProtocol, true_segments: bool = False
    ) -> "BlindGuess":
        spans = None if true_segments else best_spans(_sample(training, _VIDEOS_FOR_SPANS))
        return cls(spans, _best_caption(training, spans, protocol))

    def events(self, labels: Labels) -> dict[str, list[Event]]:
        return {
            id_: [Event(event.start, event.end, self.caption) for event in events]
            if self.spans is None
            else [Event(start * seconds, end * seconds, self.caption) for start, end in self.spans]
            for id_, (seconds, events) in labels.items()
        }


def baselines(
    shards: Shards, recipe: Recipe, tokenizer: ScoringTokenizer = "auto"
) -> dict[str, Any]:
    """The blind guess and the linear probe, both fitted on the training split, with their scores on
    the splits that the job uses. Without features there is no probe."""
    validation, training = recipe.validation, training_labels(shards)
    # A model that is given the true segments is held against baselines that have them too.
    guess = BlindGuess.fit(training, validation.protocol, recipe.needs_segments)
    spans = guess.spans
    probe = Probe.fit(shards, training) if recipe.dataset.has_features else None
    blind, probed = {}, {}
    for split in dict.fromkeys((validation.selection_split, validation.split)):
        references = shards.references(split)
        with Scorer(references, validation.protocol, validation.computed, tokenizer) as scorer:
            blind[split] = _scores(scorer, guess.events(published_labels(shards, split)))
            if probe:
                found = {
                    video.id: probe.find_events(video) if spans else probe.describe(video, events)
                    for video, events in shards.records(split)
                }
                probed[split] = _scores(scorer, found)
    return {
        "caption": guess.caption,
        "spans": spans or [],
        "scores": blind,
        "probe": probed or None,
    }


def _scores(scorer: Scorer, predictions: dict[str, list[Event]]) -> dict[str, float]:
    values = scorer.score(predictions).values
    return {name: value for name, value in values.items() if value is not None}


def _sample(labels: Labels, size: int) -> Labels:
    return dict(list(labels.items())[:: math.ceil(len(labels) / size)])


def best_spans(labels: Labels) -> list[list[float]]:
    """Add the span that raises F1 most, choose each earlier one again, and go on while it pays.

    There are no more spans than the mean video has events.
    """
    rows = [
        (video, e.start / duration, e.end / duration, 1 / len(events))
        for video, (duration, events) in enumerate(labels.values())
        for e in events
    ]
    videos, starts, ends, weights = np.array(rows).T
    first, last = _SPANS[:, :1], _SPANS[:, 1:]
    overlap = np.minimum(last, ends) - np.maximum(first, starts)
    iou = overlap / (np.maximum(last, ends) - np.minimum(first, starts))
    # How many thresholds each span passes with each event.
    levels = np.searchsorted(THRESHOLDS, iou).astype(np.int8)
    by_video = np.maximum.reduceat(levels, np.flatnonzero(np.diff(videos, prepend=-1)), axis=1)
    precision = by_video.mean(axis=1)

    def best_addition(chosen: list[int]) -> tuple[float, int]:
        found = np.maximum(levels, levels[chosen].max(axis=0, initial=0))
        recall = found @ weights / len(labels)
        mean = (precision[chosen].sum() + precision) / (len(chosen) + 1)
        f1 = 2 * mean * recall / np.maximum(mean + recall, 1e-9)
        f1[chosen] = -1
        return float(f1.max()), int(f1.argmax())

    chosen: list[int] = []
    score = -1.0
    while len(chosen) < math.ceil(len(rows) / len(labels)):
        longer = [*chosen, best_addition(chosen)[1]]
        for _ in range(len(longer)):
            new_score, span = best_addition(longer[1:])
            longer = [*longer[1:], span]
        if new_score <= score:
            break
        chosen, score = longer, new_score
    return list(_SPANS[sorted(chosen)].tolist())


def _best_caption(
    training: Labels, spans: list[list[float]] | None, protocol: ScoringProtocol
) -> str:
    """Of the most typical training captions, the one with the highest CIDEr."""
    captions = [event.sentence for _, events in training.values() for event in events]
    frequency = Counter(term for caption in captions for term in _terms(caption))

    def typicality(caption: str) -> float:
        terms = _terms(caption)
        return sum(frequency[term] for term in terms) / math.sqrt(len(terms) or 1)

    typical = sorted(set(captions), key=lambda caption: (-typicality(caption), caption))
    sample = _sample(training, _VIDEOS_FOR_CAPTION)
    references = {id_: events for id_, (_, events) in sample.items()}
    with Scorer([references], protocol, ["cider"]) as scorer:
        return max(
            typical[:_CAPTIONS_TRIED],
            key=lambda text: (
                scorer.score(BlindGuess(spans, text).events(sample)).values["cider"] or 0
            ),
        )


def _terms(caption: str) -> set[str | tuple[str, str]]:
    words = split_words(caption)
    return {*words, *pairwise(words)}
