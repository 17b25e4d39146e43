"""Cut a video where its features change, by Sali4Vid's Eq. 6–8."""

import math

import numpy as np

# In a still video τ is 0, and rounding alone would exceed it.
_ROUNDING = 1e-6
_TINY = 1e-24


def adaptive_threshold(frames: np.ndarray, beta: float) -> float:
    """τ: `beta` deviations above the mean cosine distance of two neighbouring frames."""
    frames = frames.astype(np.float64)
    lengths = np.sqrt(np.vecdot(frames, frames))
    scales = np.maximum(lengths[:-1] * lengths[1:], _TINY)
    differences = 1 - np.vecdot(frames[:-1], frames[1:]) / scales
    return float(differences.mean() + beta * differences.std())


def scene_starts(frames: np.ndarray, threshold: float, running_mean: bool = True) -> list[int]:
    """The frames that are further than `threshold` from their scene so far, and the first."""
    frames = frames.astype(np.float64)
    lengths = np.sqrt(np.vecdot(frames, frames))
    # A cosine ignores length, so the scene's sum stands for its mean.
    starts, reference, square = [0], frames[0], float(lengths[0]) ** 2
    for index, (frame, length) in enumerate(zip(frames[1:], lengths[1:].tolist(), strict=True), 1):
        product = float(reference.dot(frame))
        is_cut = 1 - product / max(math.sqrt(square) * length, _TINY) > threshold + _ROUNDING
        if is_cut:
            starts.append(index)
        if is_cut or not running_mean:
            reference, square = frame, length**2
        else:
            reference += frame
            square = max(square + 2 * product + length**2, 0)
    return starts
