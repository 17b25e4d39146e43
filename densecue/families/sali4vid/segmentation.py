"""Cut a video where its content changes (Eq. 6–8), with the variants of Tables 3 and 5."""

import math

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
    starts, reference = [0], frames[0]
    for index, (frame, length) in enumerate(zip(frames[1:], lengths[1:].tolist(), strict=True), 1):
        scale = max(math.sqrt(reference.dot(reference)) * length, _TINY)
        if 1 - reference.dot(frame) / scale > threshold + _ROUNDING:
            starts.append(index)
            reference = frame
        else:
            reference = reference + frame if settings.running_mean else frame
    return starts


def segment_queries(frames: np.ndarray, settings: Retrieval) -> np.ndarray:
    """One vector for each segment, to search the caption store with."""
    segments = np.split(frames.astype(np.float32), segment_starts(frames, settings)[1:])
    return np.stack([_pooled(segment, settings.pooling) for segment in segments])


def _pooled(segment: np.ndarray, pooling: str) -> np.ndarray:
    if pooling == "max":
        return np.asarray(segment.max(axis=0))
    mean = np.asarray(segment.mean(axis=0))
    return mean if pooling == "mean" else segment[(unit_length(segment) @ mean).argmax()]
