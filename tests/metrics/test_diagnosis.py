"""The analysis of errors, on predictions with planted errors of each kind."""

from dataclasses import replace

import pytest

from densecue.metrics.diagnosis import ERRORS, Confusion, diagnose
from densecue.schema import Event

CHOP, FRY, SERVE = TRUE = [
    Event(0, 4, "chop one red onion"),
    Event(10, 20, "fry it in butter"),
    Event(30, 100, "serve with fresh bread"),
]
PLANTED = {
    "missed": [CHOP, SERVE],
    "spurious": [*TRUE, Event(22, 28, "wash the dirty pot")],
    "duplicate": [*TRUE, replace(FRY, end=18)],
    "badly timed": [CHOP, replace(FRY, start=16, end=26), SERVE],
    "wrongly worded": [CHOP, replace(FRY, sentence="boil some salted water"), SERVE],
}


def diagnosed(predictions, **options):
    return diagnose(predictions, [dict.fromkeys(predictions, TRUE)], "activitynet", **options)


def counts(diagnosis):
    return {kind: errors.count for kind, errors in diagnosis.errors.items() if errors.count}


@pytest.mark.parametrize("kind", ERRORS)
def test_one_planted_error_is_named_and_mending_it_makes_the_scores_perfect(kind):
    found, perfect = diagnosed({"a": PLANTED[kind]}), diagnosed({"a": TRUE})
    assert (counts(found), counts(perfect)) == ({kind: 1}, {})
    gains = found.errors[kind].gains
    assert {m: found.scores[m] + gains[m] for m in gains} == pytest.approx(perfect.scores)
    assert gains["corpus_cider"] > 0
    assert (gains["matched_f1"] > 0) == (kind != "wrongly worded")
    assert all(not any(e.gains.values()) for name, e in found.errors.items() if name != kind)


def test_all_kinds_at_once_are_mended_apart():
    found = diagnosed(PLANTED)
    assert (counts(found), found.right) == (dict.fromkeys(ERRORS, 1), 12)
    total = found.scores["matched_f1"] + sum(e.gains["matched_f1"] for e in found.errors.values())
    assert total == pytest.approx(100)
    assert found.confusions == [Confusion(FRY.sentence, "boil some salted water", 1)]


def test_mending_the_times_does_not_mend_the_words():
    found = diagnosed({"a": [CHOP, Event(16, 26, "boil some salted water"), SERVE]})
    assert counts(found) == {"badly timed": 1}
    assert found.errors["badly timed"].gains["corpus_cider"] == pytest.approx(0)


def test_recall_by_length_and_by_whether_training_had_the_caption():
    found = diagnosed(PLANTED, is_new=lambda caption: caption == FRY.sentence)
    groups = {n: (g.events, g.recall, g.right) for n, g in found.by_length.items()}
    assert groups == {
        "under 5 s": (5, 100, 100),
        "5 to 15 s": (5, 60, 40),
        "60 s or more": (5, 100, 100),
    }
    seen, unseen = found.by_novelty.values()
    assert (seen.events, seen.cider) == (10, pytest.approx(1000))
    assert (unseen.events, unseen.cider) == (5, pytest.approx(2000 / 3))
    assert diagnosed(PLANTED).by_novelty == {}


def test_a_video_is_held_against_the_references_that_it_fits_best():
    other = [Event(0, 100, "cook a meal")]
    files = [{"a": TRUE, "b": TRUE, "absent": other}, {"a": other, "b": other}]
    found = diagnose({"a": TRUE, "b": other}, files, "activitynet")
    assert (counts(found), found.right) == ({"missed": 1}, 4)
