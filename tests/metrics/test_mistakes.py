"""Files whose scores would mean nothing are refused, and real ones are not."""

import json
from pathlib import Path

import pytest

import densecue
from densecue import Event, InputError
from densecue.cli import main
from densecue.formats.predictions import read_predictions
from densecue.metrics.mistakes import require_fitting_predictions, require_real_references
from densecue.schema import METRICS
from tests.metrics.reference import load_references

CASES = Path(__file__).parents[1] / "cases"
DURATIONS = {"a": 40.0, "b": 180.0, "c": 420.0, "d": 700.0}
STEPS = [(0.05, 0.3, "rinse the leek"), (0.35, 0.6, "slice the leek"), (0.7, 0.97, "fry the rings")]


def videos(length=lambda duration: duration, steps=STEPS):
    return {
        id_: [Event(start * length(seconds), end * length(seconds), s) for start, end, s in steps]
        for id_, seconds in DURATIONS.items()
    }


def refused(predictions, references, check, cause, metrics=("cider", "f1")):
    with pytest.raises(InputError, match=f"{cause}.*--allow {check}"):
        densecue.score(predictions, references, metrics=metrics)
    return densecue.score(predictions, references, metrics=metrics, allow=check)


@pytest.mark.parametrize(
    ("name", "cause", "check"),
    [("hundredths", "as hundredths", "time_unit"), ("placeholder", "hidden test", "placeholders")],
)
def test_the_command_refuses_unless_allowed(capsys, name, cause, check):
    files = f"{CASES / name}.json", "--references", f"{CASES / name}.references.json"
    command = ["score", *files, "--metrics", "cider", "f1"]
    assert main(command) == 2
    assert cause in capsys.readouterr().err
    assert main([*command, "--allow", check]) == 0


@pytest.mark.parametrize(
    ("length", "cause"),
    [
        (lambda _: 1, "as shares"),
        (lambda _: 99, "as hundredths"),
        (lambda _: 1000, "as thousandths"),
        (lambda seconds: 1000 * seconds, r"1e\+03 times"),
        (lambda seconds: 2 * seconds, "2 times"),
        (lambda seconds: seconds / 60, "0.0167 times"),
    ],
)
def test_times_in_another_unit(length, cause):
    refused(videos(length), videos(), "time_unit", cause)


@pytest.mark.parametrize(
    "references",
    [
        videos(lambda _: 1, [(0, 1, "None")]),
        videos(lambda _: 0),
        videos(lambda _: 1, [(0, 1, "cook"), (0, 1, "eat")]),
        videos(steps=[(0, 1, "a video")]),
        videos(steps=[(0.1, 0.5, "N/A"), (0.6, 0.9, "")]),
    ],
)
def test_placeholders(references):
    with pytest.raises(InputError, match=r"are placeholders.*--allow placeholders"):
        densecue.score(videos(), references, metrics="cider")


def test_true_spans_without_captions_can_score_localisation():
    spans = videos(steps=[(start, end, "") for start, end, _ in STEPS])
    assert densecue.score(videos(), spans, metrics="f1").values == {"f1": 100}


def test_a_start_and_a_length_on_either_side():
    lengths = videos(steps=[(start, end - start, text) for start, end, text in STEPS])
    refused(lengths, videos(), "reversed_spans", "predictions: 8 of 12 spans")
    with pytest.raises(InputError, match="references: 8 of 12 spans"):
        densecue.score(videos(), lengths, metrics="f1")


def test_predictions_for_a_small_part_of_the_references():
    scores = refused({"a": videos()["a"]}, videos(), "absent_videos", "only 1 of the 4")
    assert scores.values["f1"] == 25


def test_an_unknown_check_is_named():
    with pytest.raises(InputError, match="Did you mean time_unit"):
        densecue.score(videos(), videos(), allow=["time_units"])


@pytest.mark.parametrize("guess", [[(0, 0.2, "a")], [(0, 1, "a")], [(0.9, 1.2, "a")], []])
def test_poor_predictions_in_seconds_are_scored(guess):
    assert densecue.score(videos(steps=guess), videos(), metrics="f1").values["f1"] < 30


@pytest.mark.slow
def test_no_real_file_is_refused(real_data):
    cases = json.loads((real_data / "scoring/expected.json").read_bytes())
    for name, paths in {case["predictions"]: case["references"] for case in cases}.items():
        files = [load_references(real_data / path) for path in paths]
        require_real_references(name, files, METRICS, ())
        require_fitting_predictions(name, read_predictions(real_data / name), files, {}, ())
