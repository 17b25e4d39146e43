"""Frames here are unit vectors in a plane, so that every cosine is that of a known angle."""

import numpy as np
import pytest

from benchmarks.plain_retrieval import plain_retrieve
from densecue.families.sali4vid.preparer import segment_queries, segment_starts
from densecue.families.sali4vid.settings import Retrieval
from densecue.retrieval.store import CaptionStore


def at_angles(*degrees):
    return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], axis=1)


def starts(frames, **settings):
    return segment_starts(frames, Retrieval(**settings))


@pytest.mark.parametrize(
    ("beta", "expected"),
    [(0.0, [0, 2, 4]), (0.4, [0, 2, 4]), (0.5, [0, 4]), (1.7, [0, 4]), (1.8, [0])],
)
def test_the_threshold_is_the_mean_plus_beta_population_deviations(beta, expected):
    # D = 0, 0.5, 0, 1, 0, with mean 0.3 and deviation 0.4: τ is 0.5 at β = 0.5, and 1 at 1.75.
    # The sample deviation, 0.447, would lose the last cut at β = 1.7.
    frames = at_angles(0, 0, 60, 60, 150, 150)
    assert starts(frames, beta=beta, running_mean=False) == expected


def test_the_running_mean_notices_a_slow_drift():
    # τ = 0.15 is 31.8°. Frame 3 is 40° from the mean of 0°, 20° and 40°; frame 2 was 30° from 10°.
    frames = at_angles(0, 20, 40, 60, 80, 100, 120)
    assert starts(frames, segmentation="fixed_threshold") == [0, 3, 6]
    assert starts(frames, segmentation="fixed_threshold", running_mean=False) == [0]


def test_the_running_mean_rides_out_jitter():
    frames = at_angles(0, 0, 0, 20, -20, 0)
    assert starts(frames, segmentation="fixed_threshold") == [0]
    assert starts(frames, segmentation="fixed_threshold", running_mean=False) == [0, 4]


def test_the_adaptive_threshold_with_the_running_mean():
    # D = 0.0603 four times and 0.5 once: τ = 0.1482 + 0.1759, or 47.5°. Frame 4 is 50° from 30°.
    assert starts(at_angles(0, 20, 40, 60, 80, 140)) == [0, 4, 5]


def test_the_length_of_the_features_does_not_matter():
    assert starts(17 * at_angles(0, 20, 40, 60, 80, 140)) == [0, 4, 5]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "frames",
    [
        at_angles(10),
        at_angles(0, 90),
        np.tile(np.random.default_rng(0).normal(size=768).astype(np.float16), (100, 1)),
        np.zeros((7, 4)),
    ],
    ids=["one frame", "two frames", "still", "all zero"],
)
def test_a_video_with_no_outstanding_change_is_one_segment(frames):
    assert starts(frames, beta=0.0) == [0]
    assert segment_queries(frames, Retrieval()).shape == (1, frames.shape[1])


def test_windows_keep_a_short_last_one():
    assert starts(np.ones((25, 2)), segmentation="windows") == [0, 10, 20]


@pytest.mark.parametrize(
    ("pooling", "first"), [("mean", [2, 2]), ("max", [4, 3]), ("key_frame", [2, 3])]
)
def test_pooling(pooling, first):
    frames = np.array([[4, 0], [2, 3], [0, 3], [-1, 5]])
    queries = segment_queries(frames, Retrieval(segmentation="windows", window=3, pooling=pooling))
    assert queries.tolist() == [first, [-1, 5]]


def test_segmentation_and_retrieval_equal_the_plain_version_on_real_features(real_data):
    videos = [np.load(path) for path in sorted((real_data / "charades/features").iterdir())[:60]]
    others, counts = np.concatenate(videos[30:]), []
    store = CaptionStore([""] * len(others), [""] * len(others), others, np.zeros(512))
    for frames in videos[:30]:
        found = store.retrieve(segment_queries(frames, Retrieval()), k=10)
        expected = plain_retrieve(frames.astype(np.float64), store.embeddings, beta=1, k=10)
        np.testing.assert_allclose(found, expected, atol=1e-6)
        counts.append(len(found))
    assert min(counts) < 4 < max(counts), "FAISS searches in another way for a few queries"
