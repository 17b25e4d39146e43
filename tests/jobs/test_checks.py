"""Mismatches that would train without an error, and give a worse model, are refused before Ray."""

import json
import re
import shutil
from pathlib import Path

import pytest

from densecue import InputError
from densecue.cli import main
from densecue.config import catalog
from densecue.config.card import load_card
from densecue.config.catalog import parse_overrides
from densecue.config.recipe import recipe_values
from densecue.config.settings import flatten, merge
from densecue.data.prepare import locate, prepare_shards
from densecue.families import load_recipe, stages
from densecue.inference.bundle import Bundle
from densecue.jobs.checks import Preflight
from densecue.jobs.train_job import checked_recipe
from densecue.runs.identity import run_identity
from densecue.search.plan import plan_search
from densecue.training.loop import build_network
from tests.data.folders import write_generated_features
from tests.end_to_end.commands import as_arguments
from tests.local import SMALL_DEMO, densecue_json, make_job, saved

TOWER = {"dataset.text_encoder.kind": "open_clip", "dataset.features.encoder": "timm/resnet18"}
SILENT = {"dataset": "demo", "dataset.speech": None}


@pytest.fixture
def refusal(shared_output, capsys):
    """The message of a dry run that is refused. It is empty if the run would start."""

    def of(name, settings, command="train"):
        arguments = [command, name, *as_arguments(settings | SMALL_DEMO), "--dry-run"]
        code = main([*arguments, "--output", str(shared_output)])
        message = capsys.readouterr().err
        assert code in (0, 2), message
        assert "Warning" not in message
        return message if code else ""

    return of


@pytest.mark.parametrize("command", ["train", "tune"])
@pytest.mark.parametrize(
    ("name", "settings", "cause", "check"),
    [
        ("sali4vid-demo", SILENT, "no training video of demo has any", "no_speech"),
        ("mccl-demo", TOWER, "does not belong to the features", "text_encoder"),
        ("sali4vid-demo", TOWER, "does not belong to the features", "text_encoder"),
        ("mccl-demo", {"prepare.max_words": 2}, "captions cut to prepare.max_words", "lost_labels"),
    ],
)
def test_a_mismatch_is_refused_with_its_override(refusal, command, name, settings, cause, check):
    message = refusal(name, settings, command)
    assert cause in message
    assert f"allow=[{check}]" in message
    assert refusal(name, settings | {"allow": [check]}, command) == ""


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("sali4vid-demo", SILENT | {"prepare.max_speech_tokens": 1}),
        ("sali4vid-auto", SILENT | {"prepare.text.t5": None}),
        ("sali4vid-charades", SILENT | {"prepare.text.t5": None}),
        ("framewise-auto", SILENT),
        ("mccl-auto", SILENT),
        ("framewise-demo", TOWER),
        ("pdvc-auto", {"dataset": "demo", **TOWER}),
    ],
)
def test_a_recipe_needs_no_speech_or_text_encoder_that_it_does_without(refusal, name, settings):
    assert refusal(name, settings) == ""


def test_allowing_a_check_changes_no_identity(shared_output):
    plain, allowed = (
        load_recipe("sali4vid-demo", SMALL_DEMO, s) for s in ({}, {"allow": "no_speech"})
    )
    shards = prepare_shards(locate(plain.dataset, shared_output), shared_output)
    assert allowed.allow == ["no_speech"]
    assert run_identity(plain, shards) == run_identity(allowed, shards)


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("mccl-demo", "model.queries", 1),
        ("mccl-demo", "model.max_events", 1),
        ("mccl-demo", "prepare.max_words", 2),
        ("mccl-demo", "prepare.min_word_count", 12),
        ("sali4vid-demo", "prepare.max_target_tokens", 8),
        ("sali4vid-demo", "prepare.text.time_bins", 2),
    ],
)
def test_a_limit_that_loses_labels_is_refused_with_a_value_that_passes(
    refusal, name, setting, value
):
    advice = re.search(r"auto gives (\S+)\. ", refusal(name, {setting: value}))[1]
    assert advice.startswith(f"{setting}=")
    assert refusal(name, parse_overrides([advice])) == ""


def test_rare_words_do_not_stop_a_trial_run_on_a_few_videos(refusal):
    assert refusal("mccl-demo", {"prepare.min_word_count": 4, "dataset.max_videos": 5}) == ""


def test_a_metric_that_was_asked_for_must_be_computable(refusal, monkeypatch):
    for variable in ("PATH", "JAVA_HOME"):
        monkeypatch.setenv(variable, "")
    message = refusal("mccl-demo", {"validation.metrics": ["cider", "meteor"]})
    assert "validation.metrics has meteor, which cannot be computed" in message
    assert refusal("mccl-charades", {"dataset": "demo", "prepare.min_word_count": 1}) == ""


def test_an_earlier_stage_cannot_select_on_the_reporting_split_by_itself(refusal):
    message = refusal("sali4vid-demo", {"init_settings.validation.select_on_report": True})
    assert "Give validation.select_on_report for the whole recipe" in message


@pytest.fixture(scope="module")
def start(shared_output, tmp_path_factory):
    job = make_job("sali4vid-demo-stage1", shared_output, SMALL_DEMO)
    return saved(job, build_network(job).weights(), tmp_path_factory.mktemp("start") / "bundle")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"features.encoder": "timm/other"}, "but the model was trained on timm/other"),
        ({"features.normalized": False}, "normalized is True, but the model was trained on False"),
        ({"recipe.prepare.centre_features": True}, "prepare.centre_features is False, but"),
        ({"features.fps": 2, "recipe.prepare.pooling": "mean"}, None),
    ],
)
def test_weights_from_other_features_are_refused(refusal, start, tmp_path, changes, cause):
    index = shutil.copytree(start, tmp_path / "bundle") / "bundle.json"
    index.write_text(json.dumps(merge(json.loads(index.read_text()), changes)))
    # The card leaves the normalisation open, so it is measured.
    settings = {"init_from": str(index.parent), "dataset.features.normalized": None}
    message = refusal("sali4vid-demo", settings)
    assert cause in message if cause else not message
    assert refusal("sali4vid-demo", settings | {"allow": ["other_features"]}) == ""


def test_no_shipped_recipe_or_space_selects_on_the_split_that_it_reports(shared_output):
    def selects_on_report(values):
        return flatten(values).get("validation.select_on_report", False)

    assert not [n for n in catalog.names("trainers") if selects_on_report(recipe_values(n))]
    for name in ("mccl-demo", "sali4vid-demo", "mccl-table3", "sali4vid-youcook2"):
        validations = [stage.validation for stage in stages(plan_search(name, {}).recipe)]
        assert {(v.selection_split, v.select_on_report) for v in validations} == {("tuning", False)}


@pytest.mark.parametrize(
    ("settings", "selects_by"),
    [
        ({}, "nothing: epoch 12 is kept"),
        ({"validation.select_on_report": True}, "cider on 7 videos of val"),
        ({"train.patience": 2}, "cider on 3 videos of tuning"),
    ],
)
def test_the_reporting_split_selects_only_by_choice(shared_output, capsys, settings, selects_by):
    arguments = [*as_arguments(SMALL_DEMO | settings), "--dry-run", "--output", shared_output]
    plan = densecue_json(capsys, "train", "mccl-demo", *arguments)["plan"]
    assert plan["selects_by"] == selects_by


@pytest.mark.parametrize(
    ("stored", "selected"),
    [({}, True), ({"validation.tuning_share": 0.15}, False), ({"train.stop_after": 2}, False)],
)
def test_a_bundle_of_the_last_release_says_what_chose_its_epoch(start, tmp_path, stored, selected):
    path = shutil.copytree(start, tmp_path / "bundle") / "bundle.json"
    index = merge(json.loads(path.read_text()), {"recipe": stored})
    del index["recipe"]["validation"]["select_on_report"], index["recipe"]["allow"]
    path.write_text(json.dumps(index))
    assert Bundle.open(path.parent).recipe.validation.select_on_report is selected


def test_an_objective_that_means_nothing_for_the_captions_is_refused(shared_output, monkeypatch):
    monkeypatch.setattr("densecue.metrics.meteor.why_unavailable", lambda: None)
    card = {"dataset": str(Path(__file__).parents[1] / "cases/hindi/card.yaml")}
    for setting, value in (("validation.objective", "meteor"), ("validation.metrics", ["meteor"])):
        recipe = load_recipe("framewise-demo", card, {setting: value})
        with pytest.raises(InputError, match=f"{setting}.*English"):
            Preflight(shared_output).check([recipe])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "data"),
    [
        *((f"{family}-charades", "charades") for family in ("mccl", "pdvc", "sali4vid")),
        *(
            (f"{family}-auto", "captaincook")
            for family in ("framewise", "mccl", "pdvc", "sali4vid")
        ),
        ("mccl-youcook2", "youcook2"),
        ("sali4vid-youcook2", "youcook2"),
        ("mccl-activitynet", "activitynet"),
    ],
)
def test_a_shipped_recipe_passes_on_its_published_data(real_data, shared_output, name, data):
    root = real_data / data
    settings = {"dataset": data, "dataset.root": str(root)}
    if not (root / "features").is_dir():
        # No check reads the values of the features, so narrow synthetic ones stand in.
        file, splits = shared_output / f"{data}.pth", load_card(data).splits.values()
        if not file.exists():
            write_generated_features(file, [root / name for split in splits for name in split], 4)
        settings |= {"dataset.features.path": str(file), "dataset.features.width": 4}
    if name == "sali4vid-youcook2":
        settings["dataset.speech"] = str(real_data / "youcook2/speech_estimated.json")
    recipe, _ = checked_recipe(name, settings, shared_output)
    assert recipe.dataset.name == data
