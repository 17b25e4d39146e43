"""Captions with their embeddings, searched by cosine, and the scenes that query them."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from densecue.errors import InputError
from densecue.files import read_arrays, read_json, write_arrays, write_json

if TYPE_CHECKING:
    from densecue.retrieval.index import ExactIndex

# In a still video τ is 0, and rounding alone would exceed it.
_ROUNDING = 1e-6
_TINY = 1e-24


def unit_length(vectors: np.ndarray) -> np.ndarray:
    """Vectors of length 1 along the last axis, in float32. A zero vector stays zero."""
    vectors = np.asarray(vectors, np.float32)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-18)


class CaptionStore:
    """`owners` names each caption's video, or is empty.

    `centre` is taken from every query, which is then divided by `scales`.
    """

    def __init__(
        self,
        captions: Sequence[str],
        owners: Sequence[str],
        embeddings: np.ndarray,
        centre: np.ndarray,
        scales: np.ndarray | None = None,
    ) -> None:
        self.captions = list(captions)
        self.gpu: int | None = None
        """The number of the GPU to search on. Set it before the first search."""
        self.centre = centre.astype(np.float32)
        self.scales = np.ones_like(self.centre) if scales is None else scales
        self._owners = np.array(owners, dtype=object)
        self._owned = Counter(owners)
        # Kept as saved, so that a reloaded store finds exactly what this one does.
        self._saved = embeddings if embeddings.dtype == np.float16 else unit_length(embeddings)
        self._saved = self._saved.astype(np.float16)
        self.embeddings = unit_length(self._saved)

    def __len__(self) -> int:
        return len(self.captions)

    @cached_property
    def _index(self) -> "ExactIndex":
        from densecue.retrieval.index import ExactIndex

        return ExactIndex(self.embeddings, self.gpu)

    def search(self, queries: np.ndarray, k: int, exclude: str | None = None) -> np.ndarray:
        """Rows of each query's `k` nearest captions, leaving out those of the video `exclude`."""
        own = self._owned[exclude] if exclude else 0
        if own == len(self):
            raise InputError(
                f"every caption in the store belongs to the video {exclude}, which may not "
                "retrieve its own. Add videos, or set exclude_own_captions=false."
            )
        rows = self._index.search(unit_length((queries - self.centre) / self.scales), k + own)
        if own:
            others_first = np.argsort(self._owners[rows] == exclude, axis=1, kind="stable")
            rows = np.take_along_axis(rows, others_first[:, : rows.shape[1] - own], axis=1)
        return rows

    def retrieve(self, queries: np.ndarray, k: int, exclude: str | None = None) -> np.ndarray:
        """The mean embedding of each query's `k` nearest captions."""
        return self.mean_embeddings(self.search(queries, k, exclude))

    def mean_embeddings(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.embeddings[rows].mean(axis=1))

    def save(self, folder: Path) -> None:
        write_json(folder / "store.json", {"captions": self.captions, "owners": [*self._owners]})
        arrays = {"embeddings": self._saved, "centre": self.centre, "scales": self.scales}
        write_arrays(folder / "store.safetensors", arrays)

    @classmethod
    def load(cls, folder: Path) -> "CaptionStore":
        text, arrays = read_json(folder / "store.json"), read_arrays(folder / "store.safetensors")
        return cls(text["captions"], text["owners"], **arrays)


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
