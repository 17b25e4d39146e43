"""Agreement with what the two published scorers print for real predictions."""

import json

import pytest

from densecue.formats.predictions import read_predictions
from densecue.metrics import Scorer
from tests.metrics.reference import load_references


# The expected values have four decimals.
@pytest.mark.slow
@pytest.mark.parametrize(("tokenizer", "tolerance"), [("nltk", 0.01), ("stanford", 1e-4)])
@pytest.mark.parametrize("protocol", ["activitynet", "vid2seq"])
@pytest.mark.parametrize(
    "name", ["youcook2_pdvc", "youcook2_timechat", "youcook2_perturbed", "activitynet_perturbed"]
)
def test_every_value_equals_the_reference_scorers(
    real_data, warm_meteor, name, protocol, tokenizer, tolerance
):
    [expected] = [
        case
        for case in json.loads((real_data / "scoring/expected.json").read_bytes())
        if (case["predictions"], case["protocol"]) == (f"scoring/{name}.json", protocol)
    ]
    references = [load_references(real_data / path) for path in expected["references"]]
    predictions = read_predictions(real_data / expected["predictions"])

    scores = Scorer(references, protocol, tokenizer=tokenizer).score(predictions).to_json()

    for metric, value in expected["scores"].items():
        assert scores[metric] == pytest.approx(value, abs=tolerance), metric
    for table in ("by_threshold", "by_start_distance"):
        for metric, values in expected.get(table, {}).items():
            assert scores[table][metric] == pytest.approx(values, abs=tolerance), (table, metric)
