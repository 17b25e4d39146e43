"""A linear probe: ridge regression from each frame to its caption. A model should beat it.

Shapes: T frames, F feature width, C captions.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, islice

import numpy as np
from scipy.ndimage import uniform_filter1d

from densecue.config.card import TRAIN_SPLIT
from densecue.data.cleaning import training_events
from densecue.data.profile import Labels
from densecue.data.shards import Shards
from densecue.families.pooling import average_into
from densecue.retrieval.text_space import event_rows
from densecue.schema import Event, Video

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
