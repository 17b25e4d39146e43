import json
import math
import subprocess
import sys

import numpy as np
import psutil
import pytest

from densecue.errors import InputError
from densecue.formats.predictions import read_predictions
from densecue.metrics import Scorer, require_objective, unavailable_metrics
from densecue.schema import JAVA_METRICS, METRICS, Event
from tests.metrics.reference import load_references

NO_JAVA = [name for name in METRICS if name not in JAVA_METRICS]
STORY = [Event(0, 10, "A man cuts an onion."), Event(20, 30, "Then he fries it in oil.")]
TWO_VIDEOS = {"v_a": STORY, "v_b": STORY}
both_protocols = pytest.mark.parametrize("protocol", ["activitynet", "vid2seq"])


def score(predictions, references=(TWO_VIDEOS,), protocol="activitynet", metrics=NO_JAVA):
    return Scorer(references, protocol, metrics).score(predictions)


def noted(scores, text):
    return any(text in note for note in scores.notes)


@both_protocols
@pytest.mark.slow
def test_an_empty_list_scores_zero_and_counts(warm_meteor, protocol):
    scores = score({"v_a": STORY, "v_b": []}, protocol=protocol, metrics=METRICS)
    assert scores.values == pytest.approx(dict.fromkeys(METRICS, 50) | {"cider": 500})
    assert noted(scores, "empty list of predictions score 0: v_b")


@both_protocols
@pytest.mark.slow
def test_nothing_but_empty_lists_scores_zero(warm_meteor, protocol):
    scores = score({"v_a": []}, protocol=protocol, metrics=METRICS)
    assert scores.values == dict.fromkeys(METRICS, 0)


@pytest.mark.parametrize(("protocol", "expected"), [("activitynet", 50), ("vid2seq", 100)])
@pytest.mark.slow
def test_an_absent_video_scores_zero_or_is_left_out(warm_meteor, protocol, expected):
    scores = score({"v_a": STORY, "other": STORY}, protocol=protocol, metrics=METRICS)
    assert scores.values == pytest.approx(
        dict.fromkeys(METRICS, expected) | {"cider": 10 * expected, "soda_c": 100}
    )
    assert scores.to_json()["coverage"] == {"reference_videos": 2, "predicted_videos": 1}
    assert protocol in scores.format()
    assert "1 of 2 reference videos" in scores.format()
    assert noted(scores, "no reference were ignored: other")


@both_protocols
@pytest.mark.slow
def test_only_the_first_thousand_predictions_count(warm_meteor, protocol):
    # The 1,000th finds the second event. The 1,001st starts earliest, and would find the first.
    thousand = [Event(100, 110, "nothing")] * 999 + [STORY[1]]
    full, over = (
        score({"a": events}, [{"a": STORY}], protocol, METRICS)
        for events in (thousand, [*thousand, STORY[0]])
    )
    assert over.values == full.values
    assert (over.values["precision"], over.values["recall"]) == pytest.approx((0.1, 50))
    assert over.values["soda_c"] == pytest.approx(100 * 2 / 1002)
    assert noted(over, "first 1,000")
    assert not full.notes


def test_an_overlap_of_exactly_a_half_misses_that_threshold():
    scores = score({"a": [Event(0, 5, STORY[0].sentence)]}, [{"a": STORY[:1]}])
    assert scores.by_threshold["recall"] == scores.by_threshold["rouge_l"] == [100, 0, 0, 0]


def test_at_the_threshold_captions_pair_but_localisation_misses():
    # Spans this long absorb the constant in the denominator, so the overlap is exactly 0.5.
    scores = score({"a": [Event(0, 1e10, "a dog")]}, [{"a": [Event(0, 2e10, "a dog")]}])
    assert scores.by_threshold["rouge_l"] == [100, 100, 0, 0]
    assert scores.by_threshold["recall"] == [100, 0, 0, 0]


def test_start_distances_are_strict():
    scores = score({"a": [Event(3, 4, "x")]}, [{"a": STORY[:1]}], "vid2seq")
    assert scores.by_start_distance["f1"] == [0, 0, 100, 100, 100, 100]


def test_precision_and_recall_each_take_their_best_file():
    files = [{"a": STORY[:1]}, {"a": [*STORY, Event(40, 50, "He eats.")]}]
    assert score({"a": STORY}, files).values["f1"] == 100


@both_protocols
@pytest.mark.slow
def test_the_order_of_reference_files_changes_no_digit(real_data, warm_meteor, protocol):
    files = [load_references(real_data / f"activitynet/val_{n}.json") for n in (1, 2)]
    files = [{video: file[video] for video in sorted(file)[:60]} for file in files]
    predictions = read_predictions(real_data / "scoring/activitynet_perturbed.json")
    forward, backward = (score(predictions, f, protocol, METRICS) for f in (files, files[::-1]))
    assert forward.to_json() == backward.to_json()
    assert min(forward.values.values()) > 0


@pytest.mark.slow
def test_soda_leaves_out_a_reference_file_with_no_predicted_video(warm_meteor):
    scores = score({"a": STORY}, [{"a": STORY}, {"b": STORY}], metrics=["soda_c"])
    assert scores.values == {"soda_c": pytest.approx(100)}
    assert noted(scores, "leaves out a reference file")


@pytest.mark.parametrize(
    ("odd", "plain"),
    [
        ("a man\r\ncuts\ran\nonion\n", "a man cuts an onion"),
        ("a man ||| cuts", "a man | | | cuts"),
        ("a man 😀 cuts\u2028an \ud83d onion", "a man cuts an onion"),
        ("😀", "."),
        ("", "."),
    ],
)
@pytest.mark.slow
def test_odd_captions_do_not_disturb_the_others(warm_meteor, odd, plain):
    def with_caption(caption):
        odd_video = [Event(0, 10, caption), STORY[1]]
        references = [TWO_VIDEOS | {"v_0": odd_video}]
        predictions = {"v_0": STORY, "v_a": odd_video, "v_b": STORY}
        return Scorer(references, "activitynet", tokenizer="nltk").score(predictions)

    scores = with_caption(odd)
    assert scores.values == with_caption(plain).values
    assert scores._by_video["meteor"][-1].tolist() == [100] * 4


@pytest.mark.slow
def test_a_reversed_span_overlaps_nothing_and_draws_a_note(warm_meteor):
    reversed_span, far_away = (
        score({"v_a": [Event(*span, STORY[0].sentence), STORY[1]]}, metrics=METRICS)
        for span in ((10, 0), (10, 15))
    )
    assert reversed_span.values == far_away.values
    assert noted(reversed_span, "Reversed predicted spans count but overlap nothing")
    assert not noted(far_away, "Reversed")


@pytest.mark.parametrize("time", [math.nan, math.inf])
def test_a_time_that_is_not_finite_is_an_error_that_names_the_video(time):
    broken = {"v_a": STORY, "v_b": [STORY[0], Event(0, time, "x")]}
    with pytest.raises(InputError, match="predictions: video v_b: event 2"):
        score(broken)
    with pytest.raises(InputError, match="references: video v_b: event 2"):
        score(TWO_VIDEOS, [broken])


def test_scores_for_fitting_reward_neither_a_second_guess_nor_a_missing_event():
    references = [{"a": STORY[:1], "b": STORY[1:], "c": STORY}]

    def cider(video, events, for_fitting):
        scorer = Scorer(references, "activitynet", ["cider"], for_fitting=for_fitting)
        return scorer.score({video: events}).by_video[video]["cider"]

    for_one = STORY[:1], [STORY[0], Event(50, 60, "Nothing happens.")]
    assert [cider("a", events, False) for events in for_one] == pytest.approx([0, 500])
    assert [cider("a", events, True) for events in for_one] == pytest.approx([1000, 500])
    assert [cider("c", events, True) for events in (STORY, STORY[:1])] == pytest.approx([1000, 500])


def test_cider_alone_cannot_select_where_each_video_has_one_event():
    with pytest.raises(InputError, match="would choose on nothing"):
        require_objective("cider", [{"a": STORY[:1], "b": STORY[1:]}])
    require_objective("cider+f1", [{"a": STORY[:1]}])
    require_objective("cider", [{"a": STORY[:1], "b": STORY}])


def test_a_reference_video_with_no_event_scores_zero():
    scores = score(TWO_VIDEOS, [{"v_a": STORY, "v_b": []}])
    assert scores.values["f1"] == 50
    assert noted(scores, "no event score 0: v_b")


def test_float32_times_score_as_the_python_floats_that_are_saved():
    half = Event(np.float32(0), np.float32(5), STORY[0].sentence)
    assert score({"a": [half]}, [{"a": STORY[:1]}]).by_threshold["rouge_l"] == [100, 0, 0, 0]


@pytest.mark.parametrize(
    ("predicted", "reference"),
    [
        ("a", "v_a"),
        ("v_a", "a"),
        ("a.mp4", "v_a"),
        ("v_a.MKV", "a.webm"),
        ("v_a", "v_v_a"),
        ("v_v_a", "v_a"),
    ],
)
def test_ids_match_across_prefix_and_extension(predicted, reference):
    scores = score({predicted: STORY}, [{reference: STORY}])
    assert scores.values["f1"] == 100
    assert noted(scores, f"{predicted} as {reference}")


def test_reference_files_may_spell_ids_differently():
    files = [{"v_a": STORY[:1]}, {"a": STORY[1:]}]
    scores = score({"v_a": STORY}, files)
    assert (scores.coverage.reference_videos, scores.values["rouge_l"]) == (1, 100)
    assert scores == score({"v_a": STORY}, files[::-1])


def test_an_exact_id_wins_over_a_similar_one():
    assert score({"a": [], "v_a": STORY}, [{"v_a": STORY}]).values["f1"] == 100


@pytest.mark.parametrize(
    ("predictions", "references", "message"),
    [
        ({"x": STORY}, [TWO_VIDEOS], "no video id in common. Predictions: x. References: v_a, v_b"),
        ({}, [TWO_VIDEOS], "no video id in common"),
        ({"a": STORY, "a.mp4": STORY}, [TWO_VIDEOS], "a and a.mp4 both mean the video v_a"),
        ({"a": STORY}, [{"a.mp4": STORY, "a.mkv": STORY}], "a could be a.mkv or a.mp4"),
        (TWO_VIDEOS, [], "at least one file"),
    ],
)
def test_ids_that_cannot_be_matched_are_an_error(predictions, references, message):
    with pytest.raises(InputError, match=message):
        score(predictions, references)


def test_unknown_names_are_an_error():
    with pytest.raises(InputError, match="Did you mean cider"):
        score(TWO_VIDEOS, metrics=["cidr"])
    with pytest.raises(InputError, match="Did you mean vid2seq"):
        score(TWO_VIDEOS, protocol="vid2sec")


@pytest.mark.parametrize("name", METRICS)
@pytest.mark.slow
def test_a_metric_alone_is_what_it_is_among_all(warm_meteor, name):
    predictions = {"v_a": [Event(1, 9, "a man cuts an apple"), Event(18, 27, "he fries it")]}
    everything = score(predictions, metrics=METRICS).values
    assert score(predictions, metrics=[name]).values == {name: everything[name]}


@pytest.mark.slow
def test_java_runs_only_when_needed_and_only_until_close(java):
    before = set(psutil.Process().children())
    with Scorer([TWO_VIDEOS], "activitynet", NO_JAVA) as scorer:
        scorer.score(TWO_VIDEOS)
        assert set(psutil.Process().children()) <= before
    with Scorer([TWO_VIDEOS], "activitynet") as scorer:
        scorer.score({"v_a": []})
        assert len(set(psutil.Process().children()) - before) == 1
    assert set(psutil.Process().children()) <= before
    assert unavailable_metrics(METRICS) == {}


def test_without_java_its_metrics_are_unavailable_not_zero(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert list(unavailable_metrics(["cider", "soda_c"])) == ["soda_c"]
    scores = score(TWO_VIDEOS, metrics=METRICS)
    assert [name for name, value in scores.values.items() if value is None] == list(JAVA_METRICS)
    assert json.loads(json.dumps(scores.to_json(), allow_nan=False))["meteor"] is None
    assert "unavailable" in scores.format()
    assert "install a Java runtime" in scores.format()


@pytest.mark.slow
def test_a_java_that_cannot_start_counts_as_missing(java, monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:+NoSuchOption")
    assert "-version` fails" in unavailable_metrics(["meteor"])["meteor"]


def test_importing_it_loads_no_heavy_library():
    script = "import sys, densecue.metrics; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"torch", "ray", "mlflow", "scipy", "densecue.data"}.isdisjoint(modules)
