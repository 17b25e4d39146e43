import json

import numpy as np
import pytest

from densecue.errors import InputError
from densecue.formats.predictions import read_predictions, write_predictions
from densecue.schema import Event


def read(tmp_path, content):
    path = tmp_path / "predictions.json"
    path.write_text(json.dumps(content))
    return read_predictions(path)


def test_what_is_written_is_read_back_exactly(tmp_path):
    predictions = {
        "v_a": [Event(0.1 + 0.2, 1 / 3, "sauté\r\n😀 \ud83d"), Event(9, np.float32(0.1), "")],
        "v_b": [],
    }
    path = tmp_path / "new folder" / "predictions.json"
    write_predictions(path, predictions)
    assert read_predictions(path) == predictions
    assert set(json.loads(path.read_bytes())) == {"version", "external_data", "results"}
    assert list(path.parent.iterdir()) == [path]


def test_extra_keys_quoted_numbers_and_a_missing_wrapper_are_accepted(tmp_path):
    results = {"a": [{"timestamp": ["1.5", 2], "sentence": "x", "proposal_score": 0.9}]}
    expected = {"a": [Event(1.5, 2, "x")]}
    assert read(tmp_path, {"results": results}) == read(tmp_path, results) == expected


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([{"timestamp": [0, float("nan")], "sentence": "x"}], "the end of event 1 is nan"),
        ([{"timestamp": [None, 1], "sentence": "x"}], "the start of event 1 is None"),
        ([{"timestamp": [True, 1], "sentence": "x"}], "the start of event 1 is True"),
        ([{"timestamp": ["soon", 9], "sentence": "x"}], "the start of event 1 is 'soon'"),
        ([{"timestamp": [1], "sentence": "x"}], "the timestamp of event 1"),
        ([{"timestamp": [0, 1], "sentence": None}], "the text of event 1 is None"),
        ([{"timestamp": [0, 1], "words": "x"}], 'event 1 has no "sentence"'),
        (["x"], "event 1 is not of the form"),
        (None, "expected a list"),
    ],
)
def test_a_wrong_entry_is_named_with_its_video(tmp_path, entries, message):
    with pytest.raises(InputError, match=f"predictions.json: video v_b: {message}"):
        read(tmp_path, {"results": {"v_a": [], "v_b": entries}})


@pytest.mark.parametrize(
    "content", [[], {}, {"results": []}, {"a": {"timestamps": [[0, 1]], "sentences": ["x"]}}]
)
def test_another_kind_of_file_is_refused(tmp_path, content):
    with pytest.raises(InputError, match="is not a file of predictions"):
        read(tmp_path, content)
