"""Exact inner-product search. The only module that imports FAISS."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING

import faiss
import numpy as np

if TYPE_CHECKING:
    from densecue.retrieval.screen import Screen

# FAISS's limit for a search on the GPU.
_LARGEST_GPU_K = 2048
_FEWEST_QUERIES_FOR_A_PRODUCT = 4
_ROWS_IN_CACHE = 128
# A smaller store is searched in less time than it takes to import torch for the screen.
_FEWEST_NUMBERS_TO_SCREEN = 2**21
_FEWEST_ROWS_PER_NEIGHBOUR = 64


@contextmanager
def _tuned_for_few_queries(width: int) -> Iterator[None]:
    """For as few queries as a video has, FAISS would read the whole store once for each.

    These options are global, so a program that uses FAISS itself gets its own back.
    """
    options = faiss.cvar
    before = options.distance_compute_blas_threshold, options.distance_compute_blas_database_bs
    options.distance_compute_blas_threshold = _FEWEST_QUERIES_FOR_A_PRODUCT * width
    options.distance_compute_blas_database_bs = _ROWS_IN_CACHE
    try:
        yield
    finally:
        options.distance_compute_blas_threshold, options.distance_compute_blas_database_bs = before


class ExactIndex:
    """Searches on the GPU where FAISS sees one, unless `use_gpu` is false."""

    def __init__(self, vectors: np.ndarray, use_gpu: bool = True) -> None:
        self._index = faiss.IndexFlatIP(vectors.shape[1])
        self._index.add(np.ascontiguousarray(vectors, np.float32))
        self._gpu_index = None
        if use_gpu and faiss.get_num_gpus() > 0:
            self._gpu_memory = faiss.StandardGpuResources()
            self._gpu_index = faiss.index_cpu_to_gpu(self._gpu_memory, 0, self._index)

    @property
    def on_gpu(self) -> bool:
        return self._gpu_index is not None

    def search(self, queries: np.ndarray, k: int) -> np.ndarray:
        """For each query, the rows of the `k` best vectors, best first; all, if there are fewer.

        No query may be longer than 1.
        """
        k, queries = min(k, self._index.ntotal), np.ascontiguousarray(queries, np.float32)
        if self._gpu_index is not None and k <= _LARGEST_GPU_K:
            return np.asarray(self._gpu_index.search(queries, k)[1])
        if len(queries) and k * _FEWEST_ROWS_PER_NEIGHBOUR <= self._index.ntotal and self._screen:
            rows = self._screen.candidates(queries, k, partial(self._scores, queries))
            order = np.argsort(-self._scores(queries, rows), axis=1, kind="stable")
            return np.take_along_axis(rows, order[:, :k], axis=1)
        with _tuned_for_few_queries(self._index.d):
            return np.asarray(self._index.search(queries, k)[1])

    @cached_property
    def _screen(self) -> "Screen | None":
        if self._index.ntotal * self._index.d < _FEWEST_NUMBERS_TO_SCREEN:
            return None
        from densecue.retrieval import screen

        return screen.Screen(self._index.reconstruct_n()) if screen.is_possible() else None

    def _scores(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Each query's inner products with its own rows, and −∞ for the row −1."""
        rows, pointer = np.ascontiguousarray(rows, np.int64), faiss.swig_ptr
        scores = np.empty(rows.shape, np.float32)
        self._index.compute_distance_subset(  # type: ignore[attr-defined]  # FAISS's stubs lack it.
            len(queries), pointer(queries), rows.shape[1], pointer(scores), pointer(rows)
        )
        return scores
