"""Segmentation and retrieval as the equations read: the benchmark's baseline, and a reference."""

import numpy as np


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    return float(1 - first @ second / (np.linalg.norm(first) * np.linalg.norm(second)))


def plain_retrieve(frames: np.ndarray, embeddings: np.ndarray, beta: float, k: int) -> np.ndarray:
    """For each adaptive segment, the mean of the `k` nearest unit-length embeddings."""
    differences = [_distance(frames[i - 1], frames[i]) for i in range(1, len(frames))]
    threshold = np.mean(differences) + beta * np.std(differences)
    segments = [[frames[0]]]
    for frame in frames[1:]:
        if _distance(np.mean(segments[-1], axis=0), frame) > threshold:
            segments.append([])
        segments[-1].append(frame)
    rows = [np.argsort(-(embeddings @ np.mean(segment, axis=0)))[:k] for segment in segments]
    return np.stack([embeddings[nearest].mean(axis=0) for nearest in rows])
