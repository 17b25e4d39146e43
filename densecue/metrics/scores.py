"""The result of scoring, and the difference between results, over videos and over seeds."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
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

    @property
    def is_whole(self) -> bool:
        return self.predicted_videos == self.reference_videos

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
    return f"{name:<12}" + "".join(f" {text:>11}" for text in texts)


@dataclass(frozen=True)
class Difference:
    difference: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.difference:+.2f} [{self.low:+.2f}, {self.high:+.2f}]"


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
    """Compare two results of one `Scorer`, by a percentile interval over videos."""
    names, gaps, _ = _resampled_gaps([scores], [other])
    differences: dict[str, Difference | None] = dict.fromkeys(scores.values)
    for name, interval in zip(names, _middle(gaps).T.tolist() if names else [], strict=True):
        gap = (scores.values[name] or 0.0) - (other.values[name] or 0.0)
        differences[name] = Difference(gap, *interval)
    return Comparison(scores, other, differences)


def _resampled_gaps(
    ours: Sequence[Scores], theirs: Sequence[Scores]
) -> tuple[list[str], np.ndarray, int]:
    """The metrics, the gap in each between the sides' means for each resample, and the videos.

    Each resample draws the same videos for all runs and averages them as the protocol does, so
    the gaps are those of the reported figures, F1 included.
    """
    rules, runs = PROTOCOLS[ours[0].protocol], [*ours, *theirs]
    names = [name for name, value in ours[0].values.items() if value is not None]
    # Videos that all runs leave out would only make the size of the sample vary.
    kept = ~np.all([np.isnan(run._by_video["recall"][:, 0]) for run in runs], axis=0)
    tables = [{name: rows[kept] for name, rows in run._by_video.items()} for run in runs]

    def gaps(weights: np.ndarray) -> np.ndarray:
        figures = [headline(mean_over_videos(table, weights), rules) for table in tables]
        by_run = np.array([[own[name] for name in names] for own in figures])
        return np.asarray(by_run[: len(ours)].mean(axis=0) - by_run[len(ours) :].mean(axis=0)).T

    return names, _resampled(gaps, videos := int(kept.sum())), videos


def bootstrap_interval(statistic: Callable[[np.ndarray], np.ndarray], videos: int) -> np.ndarray:
    """The low and high end of a 95% percentile interval, over resamples of the videos."""
    return _middle(_resampled(statistic, videos))


def _resampled(statistic: Callable[[np.ndarray], np.ndarray], videos: int) -> np.ndarray:
    """`statistic` takes how often each resample drew each video (resamples, videos), and gives a
    row for each. SciPy's bootstrap takes neither one video nor a resample without a score.
    """
    random, results = np.random.default_rng(0), []
    for _ in range(_RESAMPLES // _RESAMPLES_AT_ONCE):
        draws = random.integers(videos, size=(_RESAMPLES_AT_ONCE, videos))
        counts = [np.bincount(resample, minlength=videos) for resample in draws]
        results.append(statistic(np.array(counts, float)))
    return np.concatenate(results)


def _middle(resamples: np.ndarray) -> np.ndarray:
    ends = [(1 - _CONFIDENCE) / 2, (1 + _CONFIDENCE) / 2]
    return np.asarray(np.nanquantile(resamples, ends, axis=0))


@dataclass(frozen=True)
class Spread:
    mean: float
    sd: float | None
    """The sample deviation; None for a single value."""

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)

    def __str__(self) -> str:
        return f"{self.mean:.2f}" + ("" if self.sd is None else f" ± {self.sd:.2f}")


def spreads(scored: Sequence[dict[str, float]]) -> dict[str, dict[str, Any]]:
    """The mean and deviation of each metric that every run has."""
    names = [name for name in scored[0] if all(name in run for run in scored)] if scored else []
    return {name: asdict(Spread.of([run[name] for run in scored])) for name in names}


def variance_of_mean(values: Sequence[float]) -> tuple[float, int]:
    """With its degrees of freedom."""
    return statistics.variance(values) / len(values), len(values) - 1


def welch_margin(variances: Sequence[tuple[float, int]]) -> float:
    """Half of a 95% interval, from independent variances and their degrees of freedom."""
    from scipy.special import stdtrit

    if not (total := sum(variance for variance, _ in variances)):
        return 0.0
    freedom = 1 / sum((variance / total) ** 2 / count for variance, count in variances if variance)
    return float(stdtrit(freedom, (1 + _CONFIDENCE) / 2)) * math.sqrt(total)


def difference_over_seeds(
    ours: Sequence[Scores], theirs: Sequence[Scores]
) -> dict[str, Difference]:
    """Between the means of two models' runs, with an interval that covers both videos and seeds.

    The videos' variance is a bootstrap's. A bootstrap of three seeds would be far too narrow, so
    theirs is Student's. Noise that belongs to one seed on one video is in both, which errs on the
    wide side. Runs are paired in order if both sides have as many.
    """
    names, gaps, videos = _resampled_gaps(ours, theirs)
    differences, freedom = {}, max(videos - 1, 1)
    for name, resamples in zip(names, gaps.T, strict=True):
        sides = [[run.values[name] or 0.0 for run in side] for side in (ours, theirs)]
        gap = statistics.fmean(sides[0]) - statistics.fmean(sides[1])
        if len(ours) == len(theirs):
            sides = [[first - second for first, second in zip(*sides, strict=True)]]
        of_videos = float(np.nanvar(resamples)) * videos / freedom, freedom
        margin = welch_margin([of_videos, *(variance_of_mean(s) for s in sides if len(s) > 1)])
        differences[name] = Difference(gap, gap - margin, gap + margin)
    return differences
