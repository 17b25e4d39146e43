"""From each video's scores to a result. Videos have weights, so that a bootstrap can reuse this.

Shapes: V videos, R weightings, K thresholds (or start distances, or reference files for SODA_c).
"""

from collections.abc import Mapping

import numpy as np

from densecue.metrics.protocols import Rules

Table = Mapping[str, np.ndarray]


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
