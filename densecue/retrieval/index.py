"""Exact inner-product search. The only module that imports FAISS."""

from collections.abc import Iterator
from contextlib import contextmanager

import faiss
import numpy as np

# FAISS's limit for a search on the GPU.
_LARGEST_GPU_K = 2048
_FEWEST_QUERIES_FOR_A_PRODUCT = 4
_ROWS_IN_CACHE = 128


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
    """Searches on the GPU of that number, if one is given and this build of FAISS can."""

    def __init__(self, vectors: np.ndarray, gpu: int | None = None) -> None:
        self._index = faiss.IndexFlatIP(vectors.shape[1])
        self._index.add(np.ascontiguousarray(vectors, np.float32))
        self._gpu_index = None
        if gpu is not None and gpu < faiss.get_num_gpus():
            self._gpu_memory = faiss.StandardGpuResources()
            self._gpu_index = faiss.index_cpu_to_gpu(self._gpu_memory, gpu, self._index)

    def search(self, queries: np.ndarray, k: int) -> np.ndarray:
        """For each query, the rows of the `k` best vectors, best first; all, if there are fewer."""
        k, queries = min(k, self._index.ntotal), np.ascontiguousarray(queries, np.float32)
        if self._gpu_index is not None and k <= _LARGEST_GPU_K:
            return np.asarray(self._gpu_index.search(queries, k)[1])
        with _tuned_for_few_queries(self._index.d):
            return np.asarray(self._index.search(queries, k)[1])
