"""Consensus decoding (minimum Bayes risk), which the families share, and its fitting.

Shapes: K voting spans, C captions, N chosen spans. A span is (start, end) in shares of the video.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import softmax

from densecue.config.decoding import Decoding
from densecue.data.profile import Labels
from densecue.errors import DensecueError
from densecue.families.caption_overlap import CaptionTable
from densecue.metrics.protocols import THRESHOLDS
from densecue.schema import Event

# What a `Prior` keeps of the training split.
_MOST_SPANS, _MOST_CAPTIONS = 200, 400
_GRID_STEPS_IN_AN_EVENT = 5
# A span that is expected to hit more true events than this lies across several.
_SEVERAL_EVENTS = 1.5

# Fitting tries these in this order, one setting at a time.
_CHOICES: dict[str, tuple[Any, ...]] = {
    "count_prior": (0.0, 0.5, 1.0),
    "span_prior": (0.0, 0.3, 0.7, 0.95),
    "precision_weight": (0.0, 1.0),
    "count_scale": (0.85, 1.0, 1.2),
    "temperature": (0.5, 1.0, 2.0, 4.0, 10.0),
    "caption_prior": (0.0, 0.5, 0.8, 0.95),
    "context_weight": (0.0, 1.5),
    "captions": ("consensus", "likeliest"),
    "repeat_penalty": (0.0, 0.5),
}
# Each choice decodes the videos again, and a gain that this many cannot show is very small.
_MOST_VIDEOS = 400
# On fewer, a gain is more often luck than not.
_FEWEST_VIDEOS = 5
# A video may have an event that no training video like it has.
_UNEXPECTED = 0.02

Judge = Callable[[Decoding], np.ndarray]
"""Each held-out video's objective under some settings, by a `Scorer` made `for_fitting`."""


def span_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between each of the spans `first` and each of `second`."""
    starts, ends = first[:, :1], first[:, 1:]
    overlap = np.minimum(ends, second[:, 1]) - np.maximum(starts, second[:, 0])
    hull = np.maximum(ends, second[:, 1]) - np.minimum(starts, second[:, 0])
    return np.asarray(overlap.clip(0) / hull.clip(1e-9))


@dataclass(eq=False)
class Candidates(ABC):
    """What a model believes of one video."""

    duration: float
    spans: np.ndarray
    """(K, 2)."""
    votes: np.ndarray
    """(K,): how many true events are expected at each span. Their sum is the expected count."""
    table: CaptionTable

    @property
    def training_videos(self) -> sparse.csr_array | None:
        """(videos, C): 1 for each caption of each training video, if the table holds those."""
        return None

    @abstractmethod
    def caption_probabilities(self, spans: np.ndarray, temperature: float) -> np.ndarray:
        """(N, C), over the table's captions, for any spans (N, 2)."""


@dataclass(eq=False)
class SampledCandidates(Candidates):
    """Events drawn from a model that writes its captions."""

    caption_votes: np.ndarray
    """(K, C): each span's vote, shared among the captions."""

    @classmethod
    def of(
        cls, duration: float, drawn: Iterable[tuple[float, float, str, float]]
    ) -> "SampledCandidates":
        """From each sample's start and end as shares, its caption and its vote."""
        rows: dict[tuple[float, float], int] = {}
        columns: dict[str, int] = {}
        cells: dict[tuple[int, int], float] = defaultdict(float)
        for start, end, caption, vote in drawn:
            if end > start:
                row = rows.setdefault((start, end), len(rows))
                cells[row, columns.setdefault(caption, len(columns))] += vote
        votes = np.zeros((len(rows), len(columns)))
        for cell, vote in cells.items():
            votes[cell] = vote
        spans = np.array(list(rows)).reshape(-1, 2)
        return cls(duration, spans, votes.sum(axis=1), CaptionTable(list(columns)), votes)

    def caption_probabilities(self, spans: np.ndarray, temperature: float) -> np.ndarray:
        # The floor lets a span that no sample overlaps take the whole video's captions.
        nearness = (span_iou(spans, self.spans) ** 2 + 1e-4) ** (1 / temperature)
        votes = nearness @ self.caption_votes
        return np.asarray(votes / votes.sum(axis=1, keepdims=True).clip(1e-30))


@dataclass(frozen=True)
class Prior:
    """The usual events of the training split, on which decoding may lean."""

    spans: list[list[float]]
    """Start and end as shares of the video, and the share of the events that lie there."""
    count_factor: float
    count_power: float
    """A video of d seconds has about `count_factor * d ** count_power` events."""
    captions: dict[str, float]
    """An even sample, each with its share."""

    @classmethod
    def fit(cls, labels: Labels) -> "Prior":
        shares = np.array(
            [(e.start / seconds, e.end / seconds) for seconds, es in labels.values() for e in es]
        )
        steps = round(_GRID_STEPS_IN_AN_EVENT / np.median(shares[:, 1] - shares[:, 0]))
        cells = Counter((s, e) for s, e in (shares * steps).round().tolist() if e > s)
        common = cells.most_common(_MOST_SPANS)
        total = sum(count for _, count in common)
        spans = [[start / steps, end / steps, count / total] for (start, end), count in common]

        durations, counts = np.array([(d, len(events)) for d, events in labels.values()]).T
        spread = np.log(durations) - np.log(durations).mean()
        # The added 1 keeps the slope near 0 where the durations hardly differ.
        power = float(np.clip(spread @ np.log(counts) / (spread @ spread + 1), 0, 1))

        sentences = sorted(event.sentence for _, events in labels.values() for event in events)
        sample = Counter(sentences[:: math.ceil(len(sentences) / _MOST_CAPTIONS)])
        captions = {caption: count / sample.total() for caption, count in sample.items()}
        return cls(spans, float(counts.sum() / (durations**power).sum()), power, captions)

    def count(self, duration: float) -> float:
        return float(self.count_factor * duration**self.count_power)


def consensus(candidates: Candidates, settings: Decoding, prior: Prior | None) -> list[Event]:
    """The video's events in order of time. `prior` is needed where the settings lean on it."""
    if not len(candidates.spans):
        return []
    if not np.isfinite(candidates.votes).all():
        raise DensecueError("the model's output is not finite; train it with a lower train.lr")
    spans, votes = candidates.spans, candidates.votes
    count = max(float(votes.sum()), 1e-9)
    shares = votes / count
    if settings.short_preference:
        shares = shares / (spans[:, 1] - spans[:, 0]) ** settings.short_preference
        shares /= max(shares.sum(), 1e-9)
    if prior and settings.span_prior:
        usual = np.array(prior.spans)
        spans = np.concatenate([spans, usual[:, :2]])
        own = 1 - settings.span_prior
        shares = np.concatenate([own * shares, settings.span_prior * usual[:, 2]])
    if prior:
        count += settings.count_prior * (prior.count(candidates.duration) - count)
    wanted = max(settings.min_events, round(settings.count_scale * count))
    rows, hits = _best_spans(spans, shares, count, wanted, settings)
    seconds = (spans[rows] * candidates.duration).tolist()
    captions, worths = _best_captions(candidates, spans[rows], settings, prior)
    confidences = np.minimum(1, count * np.array(hits)) * (worths if settings.version > 1 else 1)
    events = [
        Event(start, end, caption, float(confidence))
        for (start, end), caption, confidence in zip(seconds, captions, confidences, strict=True)
    ]
    return sorted(events, key=lambda event: (event.start, event.end))


def _best_spans(
    spans: np.ndarray, shares: np.ndarray, count: float, wanted: int, settings: Decoding
) -> tuple[list[int], list[float]]:
    """The rows of up to `wanted` spans, and the share of the vote that each hits."""
    spans, shares = spans.astype(np.float32), (shares / len(THRESHOLDS)).astype(np.float32)
    iou_KK = span_iou(spans, spans)
    passed_KK = np.zeros(iou_KK.shape, np.int8)
    for threshold in THRESHOLDS:
        passed_KK += iou_KK > threshold
    hits_K = shares @ passed_KK

    def greedily(allowed_K: np.ndarray | bool) -> tuple[list[int], float]:
        """Each next span is the one that newly hits the most vote. Gives their total gain too."""
        gain_K = (1 + settings.precision_weight) * hits_K.astype(np.float64)
        gain_K = np.where(allowed_K, gain_K, -np.inf)
        covered_K = np.zeros(len(spans), np.int8)
        rows: list[int] = []
        total = 0.0
        while len(rows) < wanted and np.isfinite(gain_K).any():
            best = int(gain_K.argmax())
            rows.append(best)
            total += gain_K[best]
            newly = np.flatnonzero(passed_KK[best] > covered_K)
            before, after = covered_K[newly, None], passed_KK[best, newly, None]
            gain_K -= shares[newly] @ (passed_KK[newly].clip(before, after) - before)
            covered_K[newly] = after[:, 0]
            gain_K[iou_KK[best] > settings.max_overlap] = gain_K[best] = -np.inf
        return rows, total

    rows, total = greedily(True)
    # A span across two events can be the best first pick, and then rule out both of them.
    is_across_K = count * len(THRESHOLDS) * (shares @ (passed_KK > 0)) > _SEVERAL_EVENTS
    if settings.version > 1 and is_across_K[rows].any():
        apart, total_apart = greedily(~is_across_K)
        if total_apart > total and len(apart) >= len(rows):
            rows = apart
    return rows, hits_K[rows].tolist()


def _best_captions(
    candidates: Candidates, spans: np.ndarray, settings: Decoding, prior: Prior | None
) -> tuple[list[str], np.ndarray]:
    """Each span's caption, and its worth from 0 to 1: its probability, or its expected overlap."""
    table = candidates.table
    worth_NC = candidates.caption_probabilities(spans, settings.temperature)
    if settings.context_weight and (videos := candidates.training_videos) is not None:
        worth_NC = _in_context(worth_NC, videos, settings.context_weight)
    if prior and settings.caption_prior:
        table, usual = table.extended(tuple(prior.captions))
        added = len(table.captions) - worth_NC.shape[1]
        worth_NC = np.pad((1 - settings.caption_prior) * worth_NC, ((0, 0), (0, added)))
        worth_NC[:, usual] += settings.caption_prior * np.array([*prior.captions.values()])
    places = np.arange(len(table.captions))
    if settings.captions == "consensus":
        places, worth_NC = table.expected_overlap(worth_NC, settings.version)
    columns, worths = np.zeros(len(spans), int), np.zeros(len(spans))
    # The surest span has the first pick, which matters only under a repeat penalty.
    for _ in spans:
        row, column = np.unravel_index(worth_NC.argmax(), worth_NC.shape)
        columns[row], worths[row] = column, worth_NC[row, column]
        worth_NC[:, column] *= np.where(worth_NC[:, column] < 0, 1, 1 - settings.repeat_penalty)
        worth_NC[row] = -1
    return [table.captions[place] for place in places[columns]], worths.clip(0, 1)


def _in_context(worth_NC: np.ndarray, videos_VC: sparse.csr_array, weight: float) -> np.ndarray:
    """All spans together say which training videos this one is like, and those favour their own."""
    evidence_V = np.log(_UNEXPECTED + videos_VC @ worth_NC.T).sum(axis=1)
    expected_C = softmax(evidence_V) @ videos_VC
    worth_NC = worth_NC * (_UNEXPECTED + expected_C) ** weight
    return np.asarray(worth_NC / worth_NC.sum(axis=1, keepdims=True))


def videos_to_judge(held_out: Sequence[str]) -> set[str]:
    """All of a small split, or an even sample of a large one."""
    return {held_out[n * len(held_out) // _MOST_VIDEOS] for n in range(_MOST_VIDEOS)}


def fit_decoding(start: Decoding, judge: Judge) -> Decoding:
    """A change is kept if its mean gain over the videos exceeds the gain's standard error.

    The result then meets the family's own search, and the higher mean wins. Too few videos decide
    nothing, and leave the recipe's settings as they are.
    """
    # Whichever method wins, a reader is spared repeats unless the recipe asks for them.
    start = start.model_copy(update={"fit": False, "drop_repeats": start.drop_repeats is not False})
    best = start.model_copy(update={"method": "consensus"})
    if len(values := judge(best)) < _FEWEST_VIDEOS:
        return start
    for name, choices in _CHOICES.items():
        before, baseline, lead = best, values, 0.0
        for choice in choices:
            if choice == getattr(before, name):
                continue
            tried = before.model_copy(update={name: choice})
            found = judge(tried)
            if (gain := _sure_gain(found - baseline)) > lead:
                best, values, lead = tried, found, gain
    native = start.model_copy(update={"method": "native"})
    return native if judge(native).mean() > values.mean() else best


def _sure_gain(gains: np.ndarray) -> float:
    if len(gains) < 2:
        return 0.0
    return float(gains.mean() - gains.std(ddof=1) / np.sqrt(len(gains)))
