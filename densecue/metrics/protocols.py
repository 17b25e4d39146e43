"""The two protocols: their rules, how spans are matched, and how videos are averaged.

Shapes: V videos, R weightings, K thresholds (or start distances, or reference files for SODA_c).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from densecue.schema import Event, ScoringProtocol

THRESHOLDS = (0.3, 0.5, 0.7, 0.9)
MAX_PREDICTIONS = 1000

Matrix = list[list[float]]
"""One row a prediction, one column a reference event."""
Table = Mapping[str, np.ndarray]
"""Scores by metric."""


@dataclass(frozen=True)
class Rules:
    filler: str
    """The reference caption of a prediction that overlaps no event enough."""
    absent_videos_score_zero: bool
    """Otherwise they are left out of the means. SODA_c leaves them out in any case."""
    f1_of_means: bool
    """Otherwise F1 is taken at each threshold and then averaged."""
    start_distances: tuple[int, ...]
    """Tolerances in seconds for the scores of start times."""


PROTOCOLS: dict[ScoringProtocol, Rules] = {
    "activitynet": Rules(
        filler="abc123!@#", absent_videos_score_zero=True, f1_of_means=True, start_distances=()
    ),
    # Vid2Seq draws a random word each time. Any word that matches nothing gives the same scores.
    "vid2seq": Rules(
        filler="qzxjvkwqhzxvjkq",
        absent_videos_score_zero=False,
        f1_of_means=False,
        start_distances=(1, 3, 5, 10, 30, 60),
    ),
}


def temporal_iou(predicted: Event, reference: Event) -> float:
    intersection = min(predicted.end, reference.end) - max(predicted.start, reference.start)
    if intersection <= 0:  # True of every reversed span, too.
        return 0.0
    hull = max(predicted.end, reference.end) - min(predicted.start, reference.start)
    lengths = reference.end - reference.start + predicted.end - predicted.start
    # The reference scorers' constant decides ties: an overlap of exactly a half falls below 0.5.
    return intersection / (min(hull, lengths) + 1e-8)


def shares_above(matrices: Sequence[Matrix], thresholds: Sequence[float]) -> Matrix:
    """Precision and recall, a row each, where a hit is strictly above the threshold.

    There is one matrix a reference file. Precision and recall each take their best file.
    """
    precision, recall = [0.0] * len(thresholds), [0.0] * len(thresholds)
    for matrix in matrices:
        if not matrix or not matrix[0]:
            continue
        for shares, lines in ((precision, matrix), (recall, zip(*matrix, strict=True))):
            best = [max(line) for line in lines]
            for index, threshold in enumerate(thresholds):
                hits = sum(value > threshold for value in best)
                shares[index] = max(shares[index], hits / len(best))
    return [precision, recall]


def one_to_one(overlaps: Matrix, threshold: float) -> list[tuple[int, int]]:
    """As many (row, column) pairs above the threshold as can be, and of those the closest."""
    from scipy.optimize import linear_sum_assignment

    if not overlaps or not overlaps[0]:
        return []
    ious = np.array(overlaps)
    # No gain in overlap is worth the loss of a pair.
    worth = np.where(ious > threshold, ious + len(ious), 0)
    rows, columns = (side.tolist() for side in linear_sum_assignment(worth, maximize=True))
    return [pair for pair in zip(rows, columns, strict=True) if worth[pair]]


def mean_over_videos(by_video: Table, weights: np.ndarray) -> dict[str, np.ndarray]:
    """(V, K) scores, NaN where a video is left out, and (R, V) weights give (R, K) means."""
    means = {
        name: _divide(weights @ np.nan_to_num(scores), weights @ ~np.isnan(scores), np.nan)
        for name, scores in by_video.items()
    }
    return _with_f1(means)


def headline(means: Table, rules: Rules) -> dict[str, np.ndarray]:
    """(R, K) means give the (R,) figures that papers report."""
    # Sorted, so that not even the last digit depends on the order of the reference files.
    figures = {
        name: _divide(np.nansum(np.sort(mean), axis=1), (~np.isnan(mean)).sum(axis=1), np.nan)
        for name, mean in means.items()
    }
    if rules.f1_of_means:
        figures["f1"] = _f1(figures["precision"], figures["recall"])
    return figures


def by_video(table: Table, rules: Rules) -> dict[str, np.ndarray]:
    """The (V,) figures that each video would have alone. One that is left out has 0."""
    return headline(_with_f1({name: np.nan_to_num(rows) for name, rows in table.items()}), rules)


def _with_f1(means: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    for prefix in ("", "start_"):
        if f"{prefix}recall" in means:
            means[f"{prefix}f1"] = _f1(means[f"{prefix}precision"], means[f"{prefix}recall"])
    return means


def _f1(precision: np.ndarray, recall: np.ndarray) -> np.ndarray:
    return _divide(2 * precision * recall, precision + recall, 0.0)


def _divide(top: np.ndarray, bottom: np.ndarray, by_zero: float) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(top.shape, by_zero), where=bottom != 0)
