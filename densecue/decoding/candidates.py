"""What a model believes about one video, before any event is chosen.

Shapes: K voting spans, C captions, N chosen spans. A span is (start, end) in shares of the video.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from densecue.decoding.ngrams import CaptionTable


def span_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between each of the spans `first` and each of `second`."""
    starts, ends = first[:, :1], first[:, 1:]
    overlap = np.minimum(ends, second[:, 1]) - np.maximum(starts, second[:, 0])
    hull = np.maximum(ends, second[:, 1]) - np.minimum(starts, second[:, 0])
    return np.asarray(overlap.clip(0) / hull.clip(1e-9))


@dataclass(eq=False)
class Candidates(ABC):
    duration: float
    spans: np.ndarray
    """(K, 2)."""
    votes: np.ndarray
    """(K,): how many true events are expected at each span. Their sum is the expected count."""

    @property
    @abstractmethod
    def table(self) -> CaptionTable: ...

    @abstractmethod
    def caption_probabilities(self, spans: np.ndarray, temperature: float) -> np.ndarray:
        """(N, C), over the table's captions, for any spans (N, 2)."""


@dataclass(eq=False)
class SampledCandidates(Candidates):
    """Events drawn from a model that writes its captions."""

    samples: list[tuple[int, str, float]]
    """Each sample's row in `spans`, its caption, and its share of that span's vote."""

    @classmethod
    def of(
        cls, duration: float, drawn: Iterable[tuple[float, float, str, float]]
    ) -> "SampledCandidates":
        """From each sample's start and end as shares, its caption and its vote."""
        rows: dict[tuple[float, float], int] = {}
        samples = [
            (rows.setdefault((start, end), len(rows)), caption, vote)
            for start, end, caption, vote in drawn
            if end > start
        ]
        votes = np.zeros(len(rows))
        for row, _, vote in samples:
            votes[row] += vote
        return cls(duration, np.array(list(rows)).reshape(-1, 2), votes, samples)

    @cached_property
    def table(self) -> CaptionTable:
        return CaptionTable(list(dict.fromkeys(caption for _, caption, _ in self.samples)))

    @cached_property
    def _caption_votes(self) -> np.ndarray:
        columns = {caption: column for column, caption in enumerate(self.table.captions)}
        votes = np.zeros((len(self.spans), len(columns)))
        for row, caption, vote in self.samples:
            votes[row, columns[caption]] += vote
        return votes

    def caption_probabilities(self, spans: np.ndarray, temperature: float) -> np.ndarray:
        # The floor lets a span that no sample overlaps take the whole video's captions.
        nearness = (span_iou(spans, self.spans) ** 2 + 1e-4) ** (1 / temperature)
        votes = nearness @ self._caption_votes
        return np.asarray(votes / votes.sum(axis=1, keepdims=True).clip(1e-30))
