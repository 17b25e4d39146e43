"""Rule out most of a store in 8-bit arithmetic, without ever losing a true neighbour.

Shapes: Q queries, N vectors, D width.
"""

from collections.abc import Callable

import numpy as np
import torch

# The rounding of fp32 sums, relative to the longest vector.
_ROUNDING = 1e-5
_ZERO = 128
_BLOCKS_PER_NEIGHBOUR = 16


def is_possible() -> bool:
    """Without VNNI instructions, oneDNN's sums of 8-bit products can overflow."""
    return bool(torch.backends.mkldnn.is_available() and torch.cpu._is_vnni_supported())


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(vectors, vectors))


def _quantised(vectors: np.ndarray, axis: int | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Whole numbers (N, D), their scale along `axis`, and the length that each row lost (N,)."""
    scale = np.maximum(np.abs(vectors).max(axis=axis, keepdims=True), 1e-30) / 127
    whole = np.rint(vectors / scale)
    return whole, scale.ravel(), _lengths(vectors - whole * scale)


class Screen:
    def __init__(self, vectors: np.ndarray) -> None:
        # What all vectors share adds the same to each score, and would only use up the 8 bits.
        self._mean = vectors.mean(axis=0)
        centred = vectors - self._mean
        whole, scales, lost = _quantised(centred, axis=1)
        self._packed = torch.ops.onednn.qlinear_prepack(torch.tensor(whole.astype(np.int8)), None)
        self._scales, self._zeros = torch.tensor(scales), torch.zeros(len(scales), dtype=torch.long)
        self._lost = torch.tensor(lost + _ROUNDING * _lengths(vectors).max())
        self._longest = (_lengths(centred) + lost).max()

    def candidates(
        self, queries: np.ndarray, k: int, exact: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Rows (Q, any), padded with −1, among which are each query's `k` best.

        No query is longer than 1. `exact` gives the true scores of some rows (Q, any).
        """
        whole, (scale,), lost = _quantised(queries, axis=None)
        # By Cauchy and Schwarz, rounding moves a score by at most what the vector lost, which is
        # added here as a bias, and what the query lost times the vector's length.
        ceilings = torch.ops.onednn.qlinear_pointwise(
            *(torch.from_numpy((whole + _ZERO).astype(np.uint8)), float(scale), _ZERO),
            *(self._packed, self._scales, self._zeros, self._lost),
            *(1.0, 0, torch.float32, "none", [], ""),
        ).numpy()
        # The true k-th best is no worse than the worst of any k rows.
        reached = exact(_promising(ceilings, k)).min(axis=1) - queries @ self._mean
        return _padded_rows(ceilings >= (reached - lost * self._longest)[:, None])


def _promising(scores: np.ndarray, k: int) -> np.ndarray:
    """`k` different rows with high scores (Q, k). Finding the very best takes ten times as long."""
    blocks = _BLOCKS_PER_NEIGHBOUR * k
    size = scores.shape[1] // blocks
    rows = scores[:, : blocks * size].reshape(-1, blocks, size).argmax(axis=2)
    rows += size * np.arange(blocks)
    query = np.arange(len(rows))[:, None]
    return np.asarray(rows[query, scores[query, rows].argpartition(-k, axis=1)[:, -k:]])


def _padded_rows(mask: np.ndarray) -> np.ndarray:
    query, row = np.divmod(np.flatnonzero(mask), mask.shape[1])
    counts = np.bincount(query, minlength=len(mask))
    rows = np.full((len(mask), counts.max()), -1)
    rows[np.arange(rows.shape[1]) < counts[:, None]] = row
    return rows
