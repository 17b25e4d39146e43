import math

import numpy as np
import pytest

from densecue.errors import InputError
from densecue.families.sali4vid.preparer import saliency_weights
from densecue.families.sali4vid.settings import Saliency


def weights(spans, frames, seed=0, **settings):
    return saliency_weights(spans, frames, Saliency(**settings), np.random.default_rng(seed))


def test_sigmoid_weights_match_values_worked_out_from_a_table():
    # σ(1) = .73106, σ(2) = .88080, σ(4) = .98201, σ(6) = .99753, and σ(−x) = 1 − σ(x).
    edge, outside = 0.5 * 0.98201, 0.11920 * 0.99753
    expected = [outside, edge, 0.88080**2, edge, outside]
    assert weights([(0.2, 0.6)], 5) == pytest.approx(expected, abs=1e-5)
    assert weights([(0.2, 0.6)], 5, alpha=5.0)[2] == pytest.approx(0.73106**2, abs=1e-5)


def test_overlapping_events_take_the_maximum_and_are_not_renormalised():
    spans = [(0.1, 0.15), (0.12, 0.3), (0.9, 1.0)]

    def curve(p, start, end):
        return 1 / (1 + math.exp(10 * (start - p))) / (1 + math.exp(10 * (p - end)))

    expected = [max(curve(i / 100, *span) for span in spans) for i in range(100)]
    assert weights(spans, 100) == pytest.approx(expected, abs=1e-6)
    assert weights(spans[:1], 100).max() == pytest.approx(0.316, abs=1e-3)


def test_one_frame_lies_at_the_start():
    assert weights([(0.0, 1.0)], 1) == pytest.approx([0.5 * 0.9999546])


@pytest.mark.filterwarnings("error")
def test_a_huge_alpha_is_a_step():
    assert weights([(0.25, 0.65)], 5, alpha=1e6).tolist() == [0, 0, 1, 1, 0]


def test_binary_weights_keep_an_event_that_falls_between_frames():
    assert weights([(0.2, 0.6)], 5, shape="binary").tolist() == [0, 1, 1, 1, 0]
    assert weights([(0.51, 0.58)], 5, shape="binary").tolist() == [0, 0, 0, 1, 0]


def test_a_gaussian_reaches_one_deviation_at_the_boundaries():
    expected = np.exp([-2, -0.5, 0, -0.5, -2])
    assert weights([(0.2, 0.6)], 5, shape="gaussian") == pytest.approx(expected)
    narrow = weights([(0.2, 0.6)], 5, shape="gaussian", gaussian_width=0.25)
    assert narrow == pytest.approx(expected**4)


@pytest.mark.parametrize("shape", ["sigmoid", "gaussian"])
@pytest.mark.parametrize(("skew", "peak"), [("start", 30), ("end", 50)])
def test_a_skew_moves_the_peak_and_leaves_the_outside_alone(shape, skew, peak):
    centred = weights([(0.2, 0.6)], 100, shape=shape)
    skewed = weights([(0.2, 0.6)], 100, shape=shape, skew=skew)
    assert (centred.argmax(), skewed.argmax()) == (40, peak)
    assert skewed.max() == pytest.approx(centred.max())
    outside = np.r_[:21, 60:100]
    assert skewed[outside] == pytest.approx(centred[outside])


def test_random_peaks_spread_over_the_event():
    peaks = [weights([(0.2, 0.6)], 100, seed, skew="random").argmax() for seed in range(40)]
    assert 23 <= min(peaks) < 30
    assert 50 < max(peaks) <= 57


def test_binary_weights_cannot_be_skewed():
    with pytest.raises(InputError, match="no peak"):
        Saliency.parse({"shape": "binary", "skew": "end"}, "test")
