"""Frame weights from the true events (Eq. 1–4), with the variants of Tables 3 and 4.

A span is (start, end) as shares of the duration. Frame i of T real frames lies at i / T.
"""

from collections.abc import Sequence

import numpy as np

from densecue.families.sali4vid.settings import Saliency

Span = tuple[float, float]

_PEAKS = {"centre": 0.5, "start": 0.25, "end": 0.75}
_RANDOM_PEAKS = (0.1, 0.9)


def frames_in_events(spans: Sequence[Span], frames: int) -> np.ndarray:
    """Which frames lie in an event. One that falls between two frames takes the nearer."""
    positions = np.arange(frames) / frames
    inside = np.zeros(frames, bool)
    for start, end in spans:
        inside |= (start <= positions) & (positions <= end)
        inside[np.abs(positions - (start + end) / 2).argmin()] = True
    return inside


def saliency_weights(
    spans: Sequence[Span], frames: int, settings: Saliency, rng: np.random.Generator
) -> np.ndarray:
    if settings.shape == "binary":
        return frames_in_events(spans, frames).astype(np.float32)
    weights = np.zeros(frames)
    for start, end in spans:
        peak = rng.uniform(*_RANDOM_PEAKS) if settings.skew == "random" else _PEAKS[settings.skew]
        positions = _skewed(np.arange(frames) / frames, start, end, peak)
        if settings.shape == "sigmoid":
            rising, falling = positions - start, end - positions
            curve = _sigmoid(settings.alpha * rising) * _sigmoid(settings.alpha * falling)
        else:
            deviation = settings.gaussian_width * (end - start)
            curve = np.exp(-0.5 * ((positions - (start + end) / 2) / deviation) ** 2)
        weights = np.maximum(weights, curve)
    return weights.astype(np.float32)


def _skewed(positions: np.ndarray, start: float, end: float, peak: float) -> np.ndarray:
    """Stretch time within the event, so that the point at the share `peak` reads as its middle."""
    knots = [0, start, start + peak * (end - start), end, 1]
    return np.asarray(np.interp(positions, knots, [0, start, (start + end) / 2, end, 1]))


def _sigmoid(values: np.ndarray) -> np.ndarray:
    # This form cannot overflow, whatever α is.
    return np.asarray(np.exp(-np.logaddexp(0, -values)))
