import math
import random
from statistics import stdev

import pytest

from densecue.metrics import Scorer
from densecue.metrics.scores import Difference, compare
from densecue.schema import Event

HIT, MISS = Event(0, 10, "a dog barks"), Event(50, 60, "a cat")
VIDEOS = [f"video{number}" for number in range(400)]


def comparison(ours, theirs, protocol="activitynet"):
    scorer = Scorer([{video: [HIT] for video in VIDEOS}], protocol, ["rouge_l", "recall", "f1"])
    return compare(scorer.score(ours), scorer.score(theirs))


def guesses(hits):
    return {video: [HIT if hit else MISS] for video, hit in zip(VIDEOS, hits, strict=False)}


def test_equal_predictions_differ_by_exactly_nothing():
    same = guesses([True, False] * 200)
    assert set(comparison(same, same).differences.values()) == {Difference(0, 0, 0)}


@pytest.mark.parametrize("protocol", ["activitynet", "vid2seq"])
def test_the_interval_is_the_one_that_theory_gives_for_paired_videos(protocol):
    rng = random.Random(0)
    theirs = [rng.random() < 0.5 for _ in VIDEOS]
    ours = [hit or rng.random() < 0.2 for hit in theirs]
    gains = [100.0 * (a - b) for a, b in zip(ours, theirs, strict=True)]
    mean, margin = sum(gains) / len(gains), 1.96 * stdev(gains) / math.sqrt(len(gains))

    result = comparison(guesses(ours), guesses(theirs), protocol)

    # An unpaired interval would be more than twice as wide.
    for gap in result.differences.values():
        assert gap.difference == pytest.approx(mean)
        assert (gap.low, gap.high) == pytest.approx((mean - margin, mean + margin), abs=0.4)
    assert result == comparison(guesses(ours), guesses(theirs), protocol)


def test_absent_videos_are_treated_as_the_protocol_treats_them():
    everything, half = guesses([True] * 400), guesses([True] * 200)
    assert comparison(everything, half, "vid2seq").differences["f1"] == Difference(0, 0, 0)
    result = comparison(everything, half)
    gap = result.differences["f1"]
    assert (gap.low, gap.difference, gap.high) == pytest.approx((45, 50, 55), abs=0.5)
    assert "(other) Reference videos absent" in result.format()


def test_predictions_of_different_single_videos_still_compare():
    gap = comparison({"video0": [HIT]}, {"video1": [MISS]}, "vid2seq").differences["f1"]
    assert gap == Difference(100, 100, 100)
