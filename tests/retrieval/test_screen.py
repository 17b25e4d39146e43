"""A large store is screened in 8 bits first, and must still give the exact neighbours."""

import numpy as np
import pytest

from densecue.retrieval import screen
from densecue.retrieval.index import ExactIndex
from densecue.retrieval.store import unit_length

pytestmark = pytest.mark.skipif(not screen.is_possible(), reason="needs a processor with VNNI")

ROWS, WIDTH = 4201, 512


def _noise(rng, rows=ROWS):
    return rng.standard_normal((rows, WIDTH))


STORES = {
    "random": _noise,
    "one shared direction": lambda rng: _noise(rng) + 30 * np.eye(WIDTH)[0],
    "a few large dimensions": lambda rng: _noise(rng) * np.where(np.arange(WIDTH) < 3, 99, 1),
    # Neighbours closer together than 8 bits can tell.
    "near copies": lambda rng: _noise(rng, 20)[np.arange(ROWS) % 20] + 1e-3 * _noise(rng),
    "copies in a row": lambda rng: _noise(rng, 20)[np.arange(ROWS) * 20 // ROWS],
    "all alike": lambda rng: np.ones((ROWS, WIDTH)),
    "some zeros": lambda rng: _noise(rng) * (rng.random((ROWS, 1)) < 0.9),
}


@pytest.mark.parametrize("kind", STORES)
@pytest.mark.parametrize("k", [1, 10, 65])
def test_the_screen_loses_no_neighbour(kind, k):
    rng = np.random.default_rng(0)
    vectors = unit_length(STORES[kind](rng))
    queries = unit_length([*_noise(rng, 20), *vectors[-3:], np.eye(WIDTH)[0], np.zeros(WIDTH)])
    index = ExactIndex(vectors, use_gpu=False)
    rows = index.search(queries, k)
    assert vars(index)["_screen"] is not None
    scores = queries.astype(np.float64) @ vectors.T
    best = -np.sort(-scores, axis=1)[:, :k]
    np.testing.assert_allclose(np.take_along_axis(scores, rows, axis=1), best, atol=5e-7, rtol=0)
    assert all(len(set(found)) == k and min(found) >= 0 for found in rows)


def test_the_screen_rules_out_nearly_all():
    rng = np.random.default_rng(0)
    vectors, queries = unit_length(_noise(rng) + 1), unit_length(_noise(rng, 16))
    scores = queries @ vectors.T
    rows = screen.Screen(vectors).candidates(
        queries, 10, lambda rows: np.take_along_axis(scores, rows, axis=1)
    )
    assert rows.shape[1] < ROWS / 30
