"""Cut a video where its content changes (Eq. 6–8), with the variants of Tables 3 and 5."""

from itertools import pairwise

import numpy as np

from densecue.families.sali4vid.settings import Retrieval
from densecue.retrieval.scenes import adaptive_threshold, scene_starts
from densecue.retrieval.store import unit_length


def segment_starts(frames: np.ndarray, settings: Retrieval) -> list[int]:
    """The first frame of each segment. `frames` has no padding."""
    if settings.segmentation == "windows" or len(frames) == 1:
        return list(range(0, len(frames), settings.window))
    is_adaptive = settings.segmentation == "adaptive"
    threshold = adaptive_threshold(frames, settings.beta) if is_adaptive else settings.threshold
    return scene_starts(frames, threshold, settings.running_mean)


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
