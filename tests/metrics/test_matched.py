"""The scores that match events one to one, and differences over seeds."""

from dataclasses import replace

import numpy as np
import pytest
from pycocoevalcap.cider.cider import Cider
from scipy import stats

from densecue.metrics import Scorer
from densecue.metrics.protocols import one_to_one
from densecue.metrics.scores import difference_over_seeds
from densecue.schema import MATCHED_METRICS, Event

CHOP, FRY = Event(0, 4, "chop the red onion"), Event(5, 9, "fry the onion slowly")
SERVE = Event(0, 9, "serve the soup with bread")


def scores(predictions, *references, protocol="activitynet"):
    return Scorer(references, protocol, ["f1", "cider", *MATCHED_METRICS]).score(predictions).values


def test_more_pairs_beat_closer_ones():
    assert one_to_one([[0.95, 0.31], [0.31, 0.0]], 0.3) == [(0, 1), (1, 0)]
    assert one_to_one([[0.6], [0.9], [0.3]], 0.3) == [(1, 0)]
    assert one_to_one([[0.3]], 0.3) == one_to_one([[]], 0.3) == one_to_one([], 0.3) == []


def test_copies_of_a_hit_raise_the_protocols_f1_and_lower_ours():
    truth, wrong = {"a": [CHOP, FRY]}, Event(20, 30, "wait")
    once, padded = (scores({"a": [*n * [CHOP], wrong]}, truth) for n in (1, 7))
    assert padded["f1"] > once["f1"]
    assert (once["matched_f1"], padded["matched_f1"]) == pytest.approx((50, 20))
    assert padded["corpus_cider"] == pytest.approx(0.4 * once["corpus_cider"])


def test_leaving_out_events_or_videos_costs_under_both_protocols():
    truth = {"a": [CHOP, FRY], "b": [SERVE]}
    for protocol in ("activitynet", "vid2seq"):
        found = scores({"a": [CHOP]}, truth, protocol=protocol)
        assert found["matched_f1"] == pytest.approx(100 / 3)
        assert found["corpus_cider"] == pytest.approx(1000 * 2 / 3 * 2 / 3)


def test_reference_files_are_averaged_where_the_protocol_takes_the_best():
    found = scores({"a": [SERVE]}, {"a": [SERVE]}, {"a": [Event(20, 30, "wait")]})
    assert (found["f1"], found["matched_f1"]) == pytest.approx((100, 50))


def test_on_true_segments_corpus_cider_is_pycocoevalcaps():
    truth = {"a": [CHOP, FRY], "b": [SERVE], "c": [CHOP]}
    said = ["chop the onion", "fry the red onion slowly", "serve the bread", "the soup"]
    words = iter(said)
    predicted = {v: [replace(e, sentence=next(words)) for e in own] for v, own in truth.items()}
    true = [event.sentence for own in truth.values() for event in own]
    expected, _ = Cider().compute_score(*({n: [s] for n, s in enumerate(x)} for x in (true, said)))
    assert scores(predicted, truth)["corpus_cider"] == pytest.approx(100 * expected)


def runs(*hits):
    """For each run, which of some videos it gets right."""
    scorer = Scorer([{str(v): [CHOP] for v in range(len(hits[0]))}], "activitynet", ["recall"])
    return [scorer.score({str(v): [CHOP] * int(h) for v, h in enumerate(own)}) for own in hits]


def test_with_one_seed_the_interval_is_the_paired_t_interval_over_videos():
    ours, theirs = np.random.default_rng(0).random((2, 40)) < [[0.7], [0.4]]
    gap = difference_over_seeds(runs(ours), runs(theirs))["recall"]
    expected = stats.ttest_rel(100.0 * ours, 100.0 * theirs).confidence_interval()
    assert (gap.low, gap.high) == pytest.approx(expected, abs=0.5)


def test_where_all_videos_agree_the_interval_is_the_paired_t_interval_over_seeds():
    ours, theirs = [1, 1, 1], [0, 1, 0]
    gap = difference_over_seeds(*(runs(*([h] * 5 for h in s)) for s in (ours, theirs)))["recall"]
    expected = stats.ttest_rel(100 * np.array(ours), 100 * np.array(theirs)).confidence_interval()
    assert (gap.low, gap.high) == pytest.approx(expected)


def test_noise_that_two_rows_share_cancels():
    both = runs([1, 0, 1, 0], [1, 1, 1, 0], [0, 0, 0, 1])
    assert str(difference_over_seeds(both, both)["recall"]) == "+0.00 [+0.00, +0.00]"
    unpaired = difference_over_seeds(both, both[:2])["recall"]
    assert unpaired.low < unpaired.difference < 0 < unpaired.high
