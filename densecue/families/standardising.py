"""Bring each dimension of the features to mean 0 and variance 1, by the training split."""

import numpy as np

# Of a dimension's own size: float32's rounding, with room to spare.
_ROUNDING = 1e-6
# In deviations. Normally distributed values span about 10.
_WIDEST_STEADY_RANGE = 20
_FAINT = 1e-3
# The dimensions of one encoder are far more alike than this.
_OTHER_SCALE = 30


class Moments:
    def __init__(self, width: int) -> None:
        self._count, self._sums = 0, np.zeros((2, width))
        self._lowest, self._highest = np.full(width, np.inf), np.full(width, -np.inf)

    def add(self, vectors: np.ndarray) -> None:
        vectors = vectors.astype(np.float64)
        self._count += len(vectors)
        self._sums += [vectors.sum(axis=0), np.square(vectors).sum(axis=0)]
        self._lowest = np.minimum(self._lowest, vectors.min(axis=0))
        self._highest = np.maximum(self._highest, vectors.max(axis=0))

    def mean_and_deviation(self) -> np.ndarray:
        """Each dimension has its own scale, unless it was constant or all but silent in training.

        Such a one gets the others' scale, so that it is not blown up when it does vary.
        """
        mean, mean_square = self._sums / self._count
        deviation = np.sqrt(np.maximum(mean_square - mean**2, 0))
        varies = deviation > _ROUNDING * np.abs(mean)
        typical = np.quantile(deviation[varies], 0.9, method="lower") if varies.any() else 1.0
        is_rare = self._highest - self._lowest > _WIDEST_STEADY_RANGE * deviation
        is_silent = ~varies | (is_rare & (deviation < _FAINT * typical))
        deviation[is_silent] = np.maximum(typical, np.abs(mean[is_silent]))
        return np.stack([mean, deviation]).astype(np.float32)

    def scales(self) -> np.ndarray:
        """Divisors that bring dimensions of another scale, such as a clock, to that of the rest.

        They are 1 for the rest, so they leave the cosines of ordinary features as they are.
        """
        deviation = self.mean_and_deviation()[1]
        ratios = deviation / np.quantile(deviation, 0.5, method="lower")
        is_usual = (ratios < _OTHER_SCALE) & (ratios > 1 / _OTHER_SCALE)
        return np.where(is_usual, np.float32(1), ratios)


def standardise(vectors: np.ndarray, mean_and_deviation: np.ndarray) -> np.ndarray:
    """In float16, which halves what is stored and streamed."""
    mean, deviation = mean_and_deviation
    limit = np.finfo(np.float16).max
    return np.asarray(np.clip((vectors - mean) / deviation, -limit, limit), np.float16)
