"""Cut a video where its content changes (Eq. 6–8), with the variants of Tables 3 and 5."""

import math
from itertools import pairwise

import numpy as np

from densecue.families.sali4vid.settings import Retrieval
from densecue.retrieval.store import unit_length

# In a still video τ is 0, and rounding alone would exceed it.
_ROUNDING = 1e-6
_TINY = 1e-24


def segment_starts(frames: np.ndarray, settings: Retrieval) -> list[int]:
    """The first frame of each segment. `frames` has no padding."""
    if settings.segmentation == "windows" or len(frames) == 1:
        return list(range(0, len(frames), settings.window))
    frames = frames.astype(np.float64)
    lengths, threshold = np.sqrt(np.vecdot(frames, frames)), settings.threshold
    if settings.segmentation == "adaptive":
        scales = np.maximum(lengths[:-1] * lengths[1:], _TINY)
        differences = 1 - np.vecdot(frames[:-1], frames[1:]) / scales
        threshold = float(differences.mean() + settings.beta * differences.std())

    # A cosine ignores length, so the segment's sum stands for its mean.
    starts, reference, square = [0], frames[0], float(lengths[0]) ** 2
    for index, (frame, length) in enumerate(zip(frames[1:], lengths[1:].tolist(), strict=True), 1):
        product = float(reference.dot(frame))
        is_cut = 1 - product / max(math.sqrt(square) * length, _TINY) > threshold + _ROUNDING
        if is_cut:
            starts.append(index)
        if is_cut or not settings.running_mean:
            reference, square = frame, length**2
        else:
            reference += frame
            square = max(square + 2 * product + length**2, 0)
    return starts


def segment_queries(frames: np.ndarray, settings: Retrieval) -> np.ndarray:
    """One vector for each segment, to search the caption store with."""
    edges = pairwise([*segment_starts(frames, settings), len(frames)])
    frames = np.asarray(frames, np.float32)
    return np.array([_pooled(frames[start:end], settings.pooling) for start, end in edges])


def _pooled(segment: np.ndarray, pooling: str) -> np.ndarray:
    if pooling == "max":
        return np.asarray(segment.max(axis=0))
    mean = np.asarray(np.add.reduce(segment) / len(segment))
    return mean if pooling == "mean" else segment[(unit_length(segment) @ mean).argmax()]
