"""Bring each dimension of the features to mean 0 and variance 1, by the training split."""

import math

import numpy as np


class Moments:
    def __init__(self, width: int) -> None:
        self._count, self._sums = 0, np.zeros((2, width))

    def add(self, vectors: np.ndarray) -> None:
        vectors = vectors.astype(np.float64)
        self._count += len(vectors)
        self._sums += [vectors.sum(axis=0), np.square(vectors).sum(axis=0)]

    def mean_and_deviation(self) -> np.ndarray:
        mean, mean_square = self._sums / self._count
        deviation = np.sqrt(np.maximum(mean_square - mean**2, 0))
        # A dimension that never varied in training must not be blown up when it does.
        typical = math.sqrt(mean_square.mean()) or 1.0
        deviation[deviation < 1e-3 * typical] = typical
        return np.stack([mean, deviation]).astype(np.float32)


def standardise(vectors: np.ndarray, mean_and_deviation: np.ndarray) -> np.ndarray:
    """In float16, which halves what is stored and streamed."""
    mean, deviation = mean_and_deviation
    limit = np.finfo(np.float16).max
    return np.asarray(np.clip((vectors - mean) / deviation, -limit, limit), np.float16)
