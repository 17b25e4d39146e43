"""Where the training split's events usually lie, how many a video has, and what they say."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from densecue.data.profile import Labels

_MOST_SPANS, _MOST_CAPTIONS = 200, 400
_GRID_STEPS_IN_AN_EVENT = 5


@dataclass(frozen=True)
class Prior:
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
