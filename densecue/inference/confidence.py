"""How far to trust an event: its calibrated confidence, and whether its span looks familiar.

Shapes: N spans, P prototypes, F feature width.
"""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.special import expit

from densecue.config.decoding import Decoding
from densecue.families.consensus import span_iou
from densecue.families.corpus import Moments
from densecue.files import read_arrays, write_arrays
from densecue.metrics.mistakes import EventsByVideo
from densecue.retrieval.store import unit_length
from densecue.retrieval.text_space import event_mean
from densecue.schema import Event, Video
from densecue.words import say_the_same

_RIGHT_IOU = 0.5
_LEAST_CONFIDENCE = 1e-4
_BINS = 10
_FAMILIARITY = "familiarity.safetensors"
_MOST_PROTOTYPES = 1024
# A span is unfamiliar below this share of the likeness that 98% of the training events reach.
_MARGIN, _PERCENTILE = 0.75, 2


def is_right(event: Event, truth: Iterable[Event]) -> bool:
    """Whether a true event has tIoU 0.5 or more with it, and half of their words in common."""
    span = np.array([[event.start, event.end]])
    near = (t for t in truth if span_iou(span, np.array([[t.start, t.end]])).item() >= _RIGHT_IOU)
    return any(say_the_same(event.sentence, true.sentence) for true in near)


def _outcomes(predictions: EventsByVideo, references: Sequence[EventsByVideo]) -> np.ndarray:
    """Two rows: the confidence of each event that has one, and whether the event is right."""
    pairs = [
        (event.confidence, any(is_right(event, file.get(video, ())) for file in references))
        for video, events in predictions.items()
        for event in events
        if event.confidence is not None
    ]
    return np.array(pairs, float).reshape(-1, 2).T


def fit_calibration(predictions: EventsByVideo, references: Sequence[EventsByVideo]) -> list[float]:
    """Platt scaling: the slope and intercept of a logistic curve over the log of the confidence."""
    from scipy.optimize import minimize

    confidences, rights = _outcomes(predictions, references)
    logs = np.log(confidences.clip(_LEAST_CONFIDENCE))

    def loss(line: np.ndarray) -> float:
        logits = line[0] * logs + line[1]
        # The penalty decides only where there are very few events, or all are right or wrong.
        penalty = 0.5 * (line[0] - 1) ** 2 + 0.05 * line[1] ** 2
        return float((np.logaddexp(0, logits) - rights * logits).sum() + penalty)

    # A positive slope keeps the events' order.
    line = minimize(loss, [1.0, 0.0], bounds=[(0.1, None), (None, None)]).x
    return [round(float(value), 2) for value in line]


def calibrated(events: list[Event], settings: Decoding) -> list[Event]:
    if not settings.calibration:
        return events
    slope, intercept = settings.calibration

    def chance(confidence: float) -> float:
        return float(expit(slope * np.log(np.maximum(confidence, _LEAST_CONFIDENCE)) + intercept))

    return [
        e if e.confidence is None else replace(e, confidence=chance(e.confidence)) for e in events
    ]


def calibration_error(predictions: EventsByVideo, references: Sequence[EventsByVideo]) -> float:
    """The mean gap between the confidence and the share of right events, over ten equal bins."""
    confidences, rights = _outcomes(predictions, references)
    bins = np.minimum(confidences * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidences - rights)).sum() / max(len(bins), 1))


@dataclass(frozen=True, eq=False)
class Familiarity:
    """What the training events look like. Spans are compared by the cosine of their mean frames."""

    prototypes: np.ndarray
    """(P, F): the mean frames of training events that between them resemble all the others."""
    statistics: np.ndarray
    """The mean and the deviation of each dimension, by which frames are standardised."""
    threshold: np.ndarray
    event_seconds: np.ndarray

    @classmethod
    def fit(
        cls, examples: Iterable[tuple[Video, Sequence[Event]]], earlier: "Familiarity | None" = None
    ) -> "Familiarity":
        """`earlier` is that of the model that training started from, which stays familiar."""
        means, owners, seconds, moments = [], [], [], None
        for number, (video, events) in enumerate(examples):
            moments = moments or Moments(video.features.shape[1])
            moments.add(video.features)
            means += [event_mean(video, event) for event in events]
            owners += [number] * len(events)
            seconds += [event.end - event.start for event in events]
        assert moments is not None
        statistics = moments.mean_and_deviation()
        means_NF = np.array([*means, *(earlier.prototypes if earlier else ())], np.float32)
        owners_N = np.array(owners + [-1] * (len(means_NF) - len(owners)))
        directions_NF = unit_length((means_NF - statistics[0]) / statistics[1])

        # Each next prototype is the event least like those so far, so that rare scenes have one.
        nearest_N, elsewhere_N = np.full((2, len(means_NF)), -1.0)
        rows = []
        for _ in range(min(len(means_NF), _MOST_PROTOTYPES)):
            rows.append(row := int(nearest_N.argmin()))
            cosines_N = directions_NF @ directions_NF[row]
            nearest_N = np.maximum(nearest_N, cosines_N)
            nearest_N[row] = np.inf
            # A new video has no event of its own among the prototypes, and so neither may these.
            elsewhere_N = np.maximum(
                elsewhere_N, np.where(owners_N == owners_N[row], -1, cosines_N)
            )
        usual = np.percentile(elsewhere_N[: len(owners)], _PERCENTILE)
        threshold = _MARGIN * usual if usual > 0 else -np.inf
        return cls(means_NF[rows], statistics, np.array([threshold]), np.median([seconds], axis=1))

    @classmethod
    def load(cls, bundle: Path) -> "Familiarity | None":
        path = bundle / _FAMILIARITY
        return cls(**read_arrays(path)) if path.is_file() else None

    def save(self, bundle: Path) -> None:
        write_arrays(bundle / _FAMILIARITY, asdict(self))

    @cached_property
    def _directions_and_least_length(self) -> tuple[np.ndarray, float]:
        """Of the standardised prototypes."""
        mean, deviation = self.statistics
        prototypes_PF = (self.prototypes - mean) / deviation
        return unit_length(prototypes_PF), max(np.linalg.norm(prototypes_PF, axis=1).min(), 1e-9)

    def are_familiar(self, video: Video, spans: Sequence[Event]) -> list[bool]:
        if not spans:
            return []
        mean, deviation = self.statistics
        spans_NF = (np.array([event_mean(video, span) for span in spans]) - mean) / deviation
        directions_PF, least = self._directions_and_least_length
        # A span near the mean frame has a direction only by chance, so its cosines are scaled down.
        lengths_N1 = np.linalg.norm(spans_NF, axis=1, keepdims=True).clip(least)
        cosines_NP = (spans_NF / lengths_N1) @ directions_PF.T
        return list((cosines_NP.max(axis=1) >= self.threshold).tolist())

    def unfamiliar_share(self, video: Video) -> float:
        """Of the video, when it is cut into spans as long as the median training event."""
        count = int(np.clip(video.duration / self.event_seconds.item(), 1, len(video.features)))
        edges = np.linspace(0, video.duration, count + 1)
        spans = [Event(start, end, "") for start, end in pairwise(edges)]
        return 1 - float(np.mean(self.are_familiar(video, spans)))

    def judged(self, video: Video, events: list[Event], settings: Decoding) -> list[Event]:
        """An unfamiliar event is dropped, or has confidence 0. A given segment is never dropped."""
        pairs = zip(events, self.are_familiar(video, events), strict=True)
        drops = settings.drop_unfamiliar or settings.min_confidence > 0
        if drops and video.segments is None:
            return [event for event, is_familiar in pairs if is_familiar]
        return [e if is_familiar else replace(e, confidence=0.0) for e, is_familiar in pairs]
