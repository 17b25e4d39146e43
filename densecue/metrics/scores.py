"""The result of scoring, and the difference between two results by a paired bootstrap."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from densecue.metrics import protocols
from densecue.metrics.protocols import PROTOCOLS, THRESHOLDS, Table, headline, mean_over_videos
from densecue.schema import ScoringProtocol, ScoringTokenizer

_RESAMPLES = 10_000
_RESAMPLES_AT_ONCE = 500
_CONFIDENCE = 0.95


@dataclass(frozen=True)
class Coverage:
    reference_videos: int
    predicted_videos: int
    """The reference videos that the predictions list, even with no event."""

    def __str__(self) -> str:
        return f"{self.predicted_videos} of {self.reference_videos} reference videos"


@dataclass(frozen=True)
class Scores:
    """All scores are times 100."""

    protocol: ScoringProtocol
    values: dict[str, float | None]
    """The metrics asked for. One that cannot be computed here is None, and a note says why."""
    coverage: Coverage
    notes: tuple[str, ...]
    by_threshold: dict[str, list[float]]
    """At tIoU 0.3, 0.5, 0.7 and 0.9."""
    by_start_distance: dict[str, list[float]]
    """Of start times within 1, 3, 5, 10, 30 and 60 s. Empty unless the protocol is vid2seq."""
    _by_video: Table = field(repr=False, compare=False)
    tokenizer: ScoringTokenizer = "nltk"
    _videos: tuple[str, ...] = field(default=(), repr=False, compare=False)

    @property
    def by_video(self) -> dict[str, dict[str, float]]:
        """The scores that each reference video would have alone. One without predictions has 0."""
        columns = protocols.by_video(self._by_video, PROTOCOLS[self.protocol])
        names = [name for name, value in self.values.items() if value is not None]
        return {
            video: {name: float(columns[name][row]) for name in names}
            for row, video in enumerate(self._videos)
        }

    def objective_by_video(self, weights: Mapping[str, float]) -> np.ndarray:
        """A weighted sum of metrics for each video, in one order for all results of a `Scorer`."""
        columns = protocols.by_video(self._by_video, PROTOCOLS[self.protocol])
        return np.asarray(sum(weight * columns[name] for name, weight in weights.items()))

    def to_json(self) -> dict[str, Any]:
        content = {
            "protocol": self.protocol,
            "tokenizer": self.tokenizer,
            **self.values,
            "coverage": asdict(self.coverage),
            "thresholds": list(THRESHOLDS),
            "by_threshold": self.by_threshold,
        }
        if self.by_start_distance:
            content["start_distances"] = list(PROTOCOLS[self.protocol].start_distances)
            content["by_start_distance"] = self.by_start_distance
        return {**content, "notes": list(self.notes)}

    def format(self) -> str:
        lines = [
            f"Protocol {self.protocol}, tokenizer {self.tokenizer}, scores times 100. "
            f"Predictions for {self.coverage}.",
            "",
        ]
        lines.append(_table_row("", ["score", *(f"tIoU {limit}" for limit in THRESHOLDS)]))
        for name, value in self.values.items():
            cells = ["unavailable"] if value is None else [value, *self.by_threshold.get(name, ())]
            lines.append(_table_row(name, cells))
        if self.by_start_distance:
            distances = PROTOCOLS[self.protocol].start_distances
            lines += ["", _table_row("start", [f"< {seconds} s" for seconds in distances])]
            lines += [_table_row(name, row) for name, row in self.by_start_distance.items()]
        return "\n".join([*lines, "", *self.notes]).rstrip()


def _table_row(name: str, cells: Iterable[str | float]) -> str:
    texts = (cell if isinstance(cell, str) else f"{cell:.2f}" for cell in cells)
    return f"{name:<9}" + "".join(f" {text:>11}" for text in texts)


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
        comparison = {
            "confidence": _CONFIDENCE,
            "resamples": _RESAMPLES,
            "differences": differences,
            "other": self.other.to_json(),
        }
        return self.scores.to_json() | {"comparison": comparison}

    def format(self) -> str:
        lines = [
            f"Protocol {self.scores.protocol}, tokenizer {self.scores.tokenizer}, "
            f"scores times 100. Predictions for {self.scores.coverage}; "
            f"the other's for {self.other.coverage.predicted_videos}.",
            f"Low and high bound a {_CONFIDENCE:.0%} interval of the difference, from "
            f"{_RESAMPLES:,} paired resamples of the videos.",
            "",
            _table_row("", ["score", "other", "difference", "low", "high"]),
        ]
        for name, gap in self.differences.items():
            ours, theirs = self.scores.values[name], self.other.values[name]
            if gap is None or ours is None or theirs is None:
                lines.append(_table_row(name, ["unavailable"]))
            else:
                signed = [f"{value:+.2f}" for value in (gap.difference, gap.low, gap.high)]
                lines.append(_table_row(name, [ours, theirs, *signed]))
        others = [f"(other) {note}" for note in self.other.notes if note not in self.scores.notes]
        return "\n".join([*lines, "", *self.scores.notes, *others]).rstrip()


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
        counts = [np.bincount(resample, minlength=videos) for resample in draws]
        results.append(statistic(np.array(counts, float)))
    ends = [(1 - _CONFIDENCE) / 2, (1 + _CONFIDENCE) / 2]
    return np.asarray(np.nanquantile(np.concatenate(results), ends, axis=0))
