"""The registry's rules, on a real MLflow store."""

import json
import os
import shutil

import numpy as np
import pytest

import densecue
from densecue import InputError
from densecue.config.card import load_card
from densecue.config.settings import merge
from densecue.data.prepare import prepare_shards
from densecue.inference.bundle import Bundle
from densecue.tracking.location import Location
from densecue.tracking.pyfunc import CaptioningModel
from densecue.tracking.registry import register
from densecue.tracking.runs import Tracker


@pytest.mark.slow
def test_the_champion_changes_only_for_a_better_comparable_score(
    trained_mccl, shared_output, tmp_path
):
    output = tmp_path / "my runs #1 100%"
    output.mkdir()
    tracker = Tracker(Location.of(output))
    shards = prepare_shards(load_card("demo"), shared_output)
    folder = shutil.copytree(trained_mccl[1], tmp_path / "bundle")
    index = json.loads((folder / "bundle.json").read_text())

    def challenge(score, **changes):
        changed = merge(index, {"training.objective": score, **changes})
        (folder / "bundle.json").write_text(json.dumps(changed))
        bundle = Bundle.open(folder)
        run = tracker.start_run("run", bundle.recipe, shards)
        result = register(tracker, run, bundle)
        assert register(tracker, run, bundle) == result
        holder = tracker.client.get_model_version_by_alias("mccl-demo", "champion").version
        assert result.is_champion == (int(holder) == result.version)
        return int(holder), result.reason

    assert challenge(20.0) == (1, "no version held it")
    assert challenge(20.0) == (
        1,
        "cider (activitynet protocol) of 20.00 does not beat the 20.00 of version 1",
    )
    assert challenge(20.5)[0] == 3
    for change, value, cause in [
        ("training.references_fingerprint", "other", "another selection split"),
        ("recipe.validation.objective", "f1", "another objective (cider, against f1 here)"),
        ("recipe.validation.protocol", "vid2seq", "another protocol"),
        ("recipe.model.true_segments", True, "another source of segments"),
    ]:
        holder, reason = challenge(99.0, **{change: value})
        assert holder == 3
        assert cause in reason

    assert (output / "mlflow.db").is_file()
    champion = densecue.load("models:/mccl-demo@champion", output=output)
    assert champion.bundle.training["objective"] == 20.5
    assert "MLFLOW_TRACKING_URI" not in os.environ
    with pytest.raises(InputError, match="cannot fetch models:/mccl-demo/99"):
        densecue.load("models:/mccl-demo/99", output=output)


def test_a_missing_store_is_not_created(tmp_path):
    with pytest.raises(InputError, match=r"no mlflow\.db"):
        densecue.load("models:/mccl-demo@champion", output=tmp_path)
    assert not list(tmp_path.iterdir())


def test_passwords_are_not_shown(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nonsense://me:secret@127.0.0.1/db?key=secret")
    with pytest.raises(InputError, match="cannot open the MLflow store nonsense://127") as error:
        Tracker(Location.of(tmp_path))
    assert "secret" not in str(error.value)


def test_the_pyfunc_takes_dicts_or_a_data_frame(trained_mccl):
    import pandas

    features = np.random.default_rng(0).normal(size=(2, 30, 64)) / 8
    rows = [{"features": features[0].tolist(), "duration": 60}, {"features": features[1]}]
    model, captioner = CaptioningModel(trained_mccl[1]), densecue.load(trained_mccl[1])
    found = model.predict(rows)
    assert model.predict(pandas.DataFrame(rows)) == found
    for events, row in zip(found, rows, strict=True):
        expected = captioner.caption(**row)
        assert [event["sentence"] for event in events] == [event.sentence for event in expected]
        assert events[0]["timestamp"] == pytest.approx([expected[0].start, expected[0].end], 1e-3)
    with pytest.raises(InputError, match="each video needs features"):
        model.predict([{"feature": features[0]}])
