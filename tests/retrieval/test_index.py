"""The index gives the exact neighbours, however the vectors lie."""

import numpy as np
import pytest

from densecue.retrieval.index import ExactIndex
from densecue.retrieval.store import unit_length

ROWS, WIDTH = 1001, 128


def _noise(rng, rows=ROWS):
    return rng.standard_normal((rows, WIDTH))


STORES = {
    "random": _noise,
    "one shared direction": lambda rng: _noise(rng) + 30 * np.eye(WIDTH)[0],
    "a few large dimensions": lambda rng: _noise(rng) * np.where(np.arange(WIDTH) < 3, 99, 1),
    "near copies": lambda rng: _noise(rng, 20)[np.arange(ROWS) % 20] + 1e-3 * _noise(rng),
    "copies in a row": lambda rng: _noise(rng, 20)[np.arange(ROWS) * 20 // ROWS],
    "all alike": lambda rng: np.ones((ROWS, WIDTH)),
    "some zeros": lambda rng: _noise(rng) * (rng.random((ROWS, 1)) < 0.9),
}


@pytest.mark.parametrize("kind", STORES)
@pytest.mark.parametrize("k", [1, 10, 65])
def test_no_neighbour_is_lost(kind, k):
    rng = np.random.default_rng(0)
    vectors = unit_length(STORES[kind](rng))
    queries = unit_length([*_noise(rng, 20), *vectors[-3:], np.eye(WIDTH)[0], np.zeros(WIDTH)])
    rows = ExactIndex(vectors).search(queries, k)
    scores = queries.astype(np.float64) @ vectors.T
    best = -np.sort(-scores, axis=1)[:, :k]
    np.testing.assert_allclose(np.take_along_axis(scores, rows, axis=1), best, atol=5e-7, rtol=0)
    assert all(len(set(found)) == k and min(found) >= 0 for found in rows)
