"""Means of features over parts of a video."""

import numpy as np


def average_into(features: np.ndarray, rows: int) -> np.ndarray:
    """The mean over each of `rows` equal parts. A feature row counts by the time that it shares."""
    edges = np.linspace(0, len(features), rows + 1)
    whole = np.minimum(edges.astype(int), len(features) - 1)
    before = np.cumsum(features, axis=0, dtype=np.float64)[whole] - features[whole]
    integral = before + (edges - whole)[:, None] * features[whole]
    return np.asarray(np.diff(integral, axis=0) * (rows / len(features)), np.float32)
