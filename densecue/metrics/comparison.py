"""The difference between two sets of predictions, with a paired bootstrap over videos."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from densecue.metrics.averaging import by_video, headline, mean_over_videos
from densecue.metrics.protocols import PROTOCOLS
from densecue.metrics.scores import Scores, format_row, join_with_notes

_RESAMPLES = 10_000
_RESAMPLES_AT_ONCE = 500
_CONFIDENCE = 0.95


@dataclass(frozen=True)
class Difference:
    difference: float
    low: float
    high: float


@dataclass(frozen=True)
class Comparison:
    scores: Scores
    other: Scores
    differences: dict[str, Difference | None]
    """`scores` minus `other`; None for an unavailable metric."""

    def to_json(self) -> dict[str, Any]:
        differences = {name: gap and asdict(gap) for name, gap in self.differences.items()}
        return {
            **self.scores.to_json(),
            "comparison": {
                "confidence": _CONFIDENCE,
                "resamples": _RESAMPLES,
                "differences": differences,
                "other": self.other.to_json(),
            },
        }

    def format(self) -> str:
        lines = [
            f"Protocol {self.scores.protocol}, tokenizer {self.scores.tokenizer}, "
            f"scores times 100. Predictions for {self.scores.coverage}; "
            f"the other's for {self.other.coverage.predicted_videos}.",
            f"Low and high bound a {_CONFIDENCE:.0%} interval of the difference, from "
            f"{_RESAMPLES:,} paired resamples of the videos.",
            "",
            format_row("", ["score", "other", "difference", "low", "high"]),
        ]
        for name, gap in self.differences.items():
            ours, theirs = self.scores.values[name], self.other.values[name]
            if gap is None or ours is None or theirs is None:
                lines.append(format_row(name, ["unavailable"]))
            else:
                signed = [f"{value:+.2f}" for value in (gap.difference, gap.low, gap.high)]
                lines.append(format_row(name, [ours, theirs, *signed]))
        others = [f"(other) {note}" for note in self.other.notes if note not in self.scores.notes]
        return join_with_notes(lines, [*self.scores.notes, *others])


def compare(scores: Scores, other: Scores) -> Comparison:
    """Compare two results of one `Scorer`.

    Each resample draws the same videos for both sides and averages them as the protocol does, so
    the interval is that of the reported figures, F1 included.
    """
    rules = PROTOCOLS[scores.protocol]
    tables = scores._by_video, other._by_video
    # Videos that both sides leave out would only make the size of the sample vary.
    left_out = np.logical_and(*(np.isnan(table["recall"][:, 0]) for table in tables))
    pool = np.flatnonzero(~left_out)

    random = np.random.default_rng(0)
    batches = []
    for _ in range(_RESAMPLES // _RESAMPLES_AT_ONCE):
        weights = np.zeros((_RESAMPLES_AT_ONCE, len(left_out)))
        for row in weights:
            row += np.bincount(random.choice(pool, len(pool)), minlength=len(row))
        ours, theirs = (headline(mean_over_videos(table, weights), rules) for table in tables)
        batches.append({name: ours[name] - theirs[name] for name in ours})

    differences: dict[str, Difference | None] = dict.fromkeys(scores.values)
    for name, value in scores.values.items():
        if value is not None and (other_value := other.values[name]) is not None:
            resampled = np.concatenate([batch[name] for batch in batches])
            low, high = np.nanquantile(resampled, [(1 - _CONFIDENCE) / 2, (1 + _CONFIDENCE) / 2])
            differences[name] = Difference(value - other_value, float(low), float(high))
    return Comparison(scores, other, differences)


def video_scores(scores: Scores) -> dict[str, np.ndarray]:
    """Each metric for each reference video, in the same order for all results of one `Scorer`."""
    return by_video(scores._by_video, PROTOCOLS[scores.protocol])
