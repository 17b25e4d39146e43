"""The difference between two sets of predictions, with a paired bootstrap over videos."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from densecue.metrics.averaging import headline, mean_over_videos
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
    known = {name: value for name, value in scores.values.items() if value is not None}
    pooled = [{name: rows[~left_out] for name, rows in table.items()} for table in tables]

    def gaps(weights: np.ndarray) -> np.ndarray:
        ours, theirs = (headline(mean_over_videos(table, weights), rules) for table in pooled)
        return np.array([ours[name] - theirs[name] for name in known]).T

    differences: dict[str, Difference | None] = dict.fromkeys(scores.values)
    intervals = bootstrap_interval(gaps, int((~left_out).sum())).T.tolist() if known else []
    for (name, value), interval in zip(known.items(), intervals, strict=True):
        differences[name] = Difference(value - (other.values[name] or 0.0), *interval)
    return Comparison(scores, other, differences)


def bootstrap_interval(statistic: Callable[[np.ndarray], np.ndarray], videos: int) -> np.ndarray:
    """The low and high end of a 95% percentile interval, over resamples of the videos.

    `statistic` takes how often each resample drew each video (resamples, videos), and gives a row
    for each resample. SciPy's bootstrap takes neither one video nor a resample without a score.
    """
    random, results = np.random.default_rng(0), []
    for _ in range(_RESAMPLES // _RESAMPLES_AT_ONCE):
        draws = random.integers(videos, size=(_RESAMPLES_AT_ONCE, videos))
        results.append(
            statistic(np.array([np.bincount(d, minlength=videos) for d in draws], float))
        )
    ends = [(1 - _CONFIDENCE) / 2, (1 + _CONFIDENCE) / 2]
    return np.asarray(np.nanquantile(np.concatenate(results), ends, axis=0))
