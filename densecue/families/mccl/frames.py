"""Bring a video to a fixed number of frames, and retrieve captions for its chunks (Eq. 1)."""

import numpy as np

from densecue.families.mccl.settings import Prepare, Retrieval
from densecue.families.pooling import average_into
from densecue.retrieval.store import CaptionStore


def resample(features: np.ndarray, frames: int) -> np.ndarray:
    """For each of `frames` equal parts of the video, the frame under its middle."""
    rows = (2 * np.arange(frames) + 1) * len(features) // (2 * frames)
    return features[rows].astype(np.float32)


def video_frames(features: np.ndarray, settings: Prepare) -> np.ndarray:
    return (average_into if settings.pooling == "mean" else resample)(features, settings.frames)


def chunk_means(frames: np.ndarray, chunks: int) -> np.ndarray:
    # Spread the longer chunks evenly, where np.array_split would put them all first.
    edges = np.arange(chunks + 1) * len(frames) // chunks
    return np.add.reduceat(frames, edges[:-1]) / np.diff(edges)[:, None].astype(np.float32)


def retrieve(
    frames: np.ndarray, video_id: str, store: CaptionStore, settings: Retrieval
) -> np.ndarray:
    """Fs: for each chunk, the mean embedding of its nearest captions."""
    own = video_id if settings.store.exclude_own_captions else None
    return store.retrieve(chunk_means(frames, settings.chunks), settings.k, own)
