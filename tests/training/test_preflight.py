"""Mismatches that would train without an error, and give a worse model."""

import json
import shutil
from pathlib import Path

import pytest

from densecue.config.settings import merge
from densecue.data.shards import Shards
from densecue.families import load_recipe
from densecue.jobs.checks import check_data, check_recipe
from tests.stored.write_sample import settings_of

STORED = Path(__file__).parents[1] / "stored/sample-1"


def shards_with(**features):
    stored = Shards.open(STORED / "shards")
    return Shards(stored.folder, merge(stored.manifest, {"features": features}))


@pytest.mark.parametrize(
    ("name", "settings", "warnings"),
    [
        ("sali4vid-demo", {"dataset.speech": None}, 1),
        ("sali4vid-demo", {}, 0),
        ("sali4vid-demo", {"dataset.speech": None, "prepare.max_speech_tokens": 1}, 0),
        ("mccl-demo", {"dataset.speech": None}, 0),
    ],
)
def test_a_recipe_that_reads_speech_warns_once_of_a_card_without(name, settings, warnings, caplog):
    recipe = load_recipe(name, settings)
    check_recipe(recipe, recipe)
    assert caplog.text.count("add dataset.speech=FILE") == warnings
    check_data(recipe, shards_with(trained_with_speech=recipe.dataset.has_speech))
    assert caplog.text.count("add dataset.speech=FILE") == warnings


def test_transcripts_that_match_no_training_video_are_no_speech(caplog):
    check_data(load_recipe("sali4vid-demo"), shards_with(trained_with_speech=False))
    assert "no training video of demo has any" in caplog.text


def starting_from(tmp_path, changes, settings=None):
    bundle = shutil.copytree(STORED / "sali4vid/trial-000/model-epoch-1", tmp_path / "bundle")
    index = bundle / "bundle.json"
    index.write_text(json.dumps(merge(json.loads(index.read_text()), changes)))
    own = settings_of("sali4vid") | {"init_from": str(bundle)} | (settings or {})
    return load_recipe("sali4vid-demo", own)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"features.encoder": "timm/other"}, "but the model was trained on timm/other"),
        ({"features.normalized": False}, "normalized is True, but the model was trained on False"),
        ({"recipe.prepare.centre_features": True}, "prepare.centre_features is False, but"),
    ],
)
def test_weights_from_other_features_are_warned_of_once(tmp_path, caplog, changes, cause):
    recipe = starting_from(tmp_path, changes)
    check_recipe(recipe)
    assert cause in caplog.text
    check_data(recipe, shards_with())
    assert caplog.text.count("does not fit init_from") == 1


def test_a_normalisation_that_the_card_leaves_open_is_measured(tmp_path, caplog):
    recipe = starting_from(tmp_path, {"features.fps": 2}, {"dataset.features.normalized": None})
    check_recipe(recipe)
    check_data(recipe, shards_with())
    assert "init_from" not in caplog.text
    check_data(recipe, shards_with(normalized=False))
    assert "normalized is False, but the model was trained on True" in caplog.text
