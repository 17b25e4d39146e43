"""Starting from a model that was trained on other captions."""

import json

import pytest
import torch

from densecue.cli import main
from densecue.families import get_family
from densecue.inference.bundle import Bundle
from densecue.training.examples import Examples
from densecue.training.loop import Loop, build_network
from tests.end_to_end.commands import as_arguments
from tests.local import CPU, SMALL_DEMO, densecue_json, make_job, saved

FEW = {"dataset.generator.train_videos": 3, "dataset.generator.val_videos": 2}
OTHERS = {**FEW, "dataset.generator.seed": 1, "train.seed": 1, "train.epochs": 1}
RECIPES = {
    "framewise-demo": ({}, "words", "members.0.scorer.words.weight"),
    "mccl-demo": ({"prepare.min_word_count": 1}, "words", "descriptor.output.weight"),
    "sali4vid-demo-stage1": ({}, "tokens", "t5.shared.weight"),
}


def rows_of(job, what):
    rows = get_family(job.recipe.family).labelled_rows(Examples(job.examples).assets)
    return {label: row for row, label in enumerate(rows[what].labels)}


def started(output, folder, recipe, settings):
    """An earlier job with its weights, and a job on other videos that starts from them."""
    earlier = make_job(recipe, output, FEW | settings)
    weights = {
        name: torch.rand_like(tensor) if tensor.is_floating_point() else tensor
        for name, tensor in build_network(earlier).weights().items()
    }
    start = saved(earlier, weights, folder / "start")
    return earlier, weights, make_job(recipe, output, OTHERS | settings, folder / "run", start)


@pytest.mark.parametrize("recipe", RECIPES)
def test_rows_carry_over_by_word_and_new_ones_start_fresh(shared_output, tmp_path, recipe):
    settings, what, table = RECIPES[recipe]
    earlier, weights, job = started(shared_output, tmp_path, recipe, settings)
    old, new = rows_of(earlier, what), rows_of(job, what)
    shared, fresh = new.keys() & old.keys(), new.keys() - old.keys()
    assert fresh
    assert any(old[word] != new[word] for word in shared)

    loop = Loop(job, CPU)
    own = loop.stepper.network.weights()
    assert all(torch.equal(own[table][new[word]], weights[table][old[word]]) for word in shared)
    scratch = build_network(make_job(recipe, shared_output, OTHERS | settings)).weights()
    assert all(torch.equal(own[table][new[word]], scratch[table][new[word]]) for word in fresh)
    labelled = get_family(job.recipe.family).labelled_rows(Examples(job.examples).assets)
    tables = tuple(name for rows in labelled.values() for name in rows.weights)
    others = [name for name in own.keys() & weights.keys() if not name.endswith(tables)]
    assert len(others) > 10
    assert all(torch.equal(own[name], weights[name]) for name in others)
    assert f"{len(shared)} of {len(new)} {what} carried over" in loop.notes[0]


def test_concepts_carry_over_too(shared_output, tmp_path):
    earlier, weights, job = started(shared_output, tmp_path, "mccl-demo", RECIPES["mccl-demo"][0])
    old, new = rows_of(earlier, "concepts"), rows_of(job, "concepts")
    moved = [word for word in new.keys() & old.keys() if old[word] != new[word]]
    own = build_network(job).weights()
    assert moved
    for name in ("detector.embeddings", "detector.classifier.weight", "detector.classifier.bias"):
        assert all(torch.equal(own[name][new[word]], weights[name][old[word]]) for word in moved)


@pytest.mark.parametrize(("before", "after"), [(True, False), (False, True)])
def test_speech_may_come_or_go(shared_output, tmp_path, before, after):
    earlier = make_job("framewise-demo", shared_output, SMALL_DEMO | {"prepare.speech": before})
    start = saved(earlier, build_network(earlier).weights(), tmp_path / "start")
    settings = SMALL_DEMO | {"prepare.speech": after}
    (note,) = Loop(make_job("framewise-demo", shared_output, settings, "unsaved", start), CPU).notes
    assert ("from_speech starts fresh" if after else "from_speech is left out") in note


def test_auto_sizes_that_shape_the_weights_are_the_starts(shared_output, tmp_path, capsys):
    sizes = {"dataset": "demo", "model.width": 40, "model.layers": 2}
    earlier = make_job("framewise-auto", shared_output, SMALL_DEMO | sizes)
    start = saved(earlier, build_network(earlier).weights(), tmp_path / "start")
    arguments = ["train", "framewise-auto", "dataset=demo", f"init_from={start}", "--dry-run"]
    settings = densecue_json(capsys, *arguments, "--output", shared_output)["settings"]
    assert (settings["model"]["width"], settings["model"]["layers"]) == (40, 2)
    assert settings["train"]["epochs"] != earlier.recipe.train.epochs


def refusal(capsys, output, *arguments):
    # With no Ray to join, a job that got as far as starting would fail for another reason.
    assert main([*map(str, arguments), "--output", str(output)]) == 2
    return capsys.readouterr().err


@pytest.mark.parametrize("command", ["train", "tune"])
def test_other_shapes_are_refused_before_ray_with_the_settings_to_give(
    shared_output, trained_mccl, capsys, monkeypatch, command
):
    monkeypatch.setenv("RAY_ADDRESS", "ray://nowhere")
    arguments = [command, "mccl-demo", f"init_from={trained_mccl[1]}", "model.queries=7"]
    message = refusal(capsys, shared_output, *arguments)
    assert "generator.queries has shape (6, 128)" in message
    assert "That model has model.queries=6." in message


def test_other_features_or_another_t5_are_refused(shared_output, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "ray://nowhere")
    _, _, job = started(shared_output, tmp_path, "sali4vid-demo-stage1", {})
    arguments = ["train", "sali4vid-demo-stage1", f"init_from={job.start}", *as_arguments(FEW)]
    wider = refusal(capsys, shared_output, *arguments, "prepare.text.scratch.width=256")
    assert "a T5 whose d_model is 256" in wider

    index = json.loads((job.start / "bundle.json").read_text())
    index["features"]["width"] = 5
    (job.start / "bundle.json").write_text(json.dumps(index))
    assert Bundle.open(job.start).features["width"] == 5
    assert "are 64 wide, but init_from=" in refusal(capsys, shared_output, *arguments)
