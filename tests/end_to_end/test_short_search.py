"""The shortest real searches: one command, on embedded Ray, to a registered model."""

import json
import re
from pathlib import Path

import pytest

from densecue.families import load_recipe, stages
from densecue.inference.bundle import Bundle
from tests.end_to_end.commands import as_arguments, mlflow_client, run_json
from tests.local import SMALL_DEMO
from tests.stored.old_job import store_old_job
from tests.stored.write_sample import SEARCH, settings_of


def tune(folder, changes):
    settings = settings_of("mccl") | SEARCH | changes
    result, progress = run_json(["tune", "mccl-demo", *as_arguments(settings)], folder)
    (summary,) = result["searches"]
    return summary, progress


def test_a_search_trains_its_trials_and_makes_the_best_the_champion(tmp_path):
    summary, _ = tune(tmp_path, {"search.max_concurrent": 1})
    trials = summary["trials"]
    assert [(t["chosen_by"], t["status"], t["epochs"]) for t in trials] == [
        ("first", "finished", 2),
        ("random", "finished", 2),
    ]
    best = trials[summary["best_trial"]]
    assert best["objective"] == max(trial["objective"] for trial in trials)
    bundle = Bundle.open(Path(summary["model"]["bundle"]))
    assert bundle.recipe.train.lr == best["settings"]["train.lr"]

    client = mlflow_client(tmp_path / "runs")
    assert client.get_model_version_by_alias("mccl-demo", "champion").run_id == best["run_id"]
    losses = [client.get_run(trial["run_id"]).data.metrics["loss/total"] for trial in trials]
    assert losses[0] != losses[1]


@pytest.mark.slow
def test_its_command_continues_a_search_that_the_last_release_began(tmp_path):
    folder = store_old_job(tmp_path / "runs")
    stored = json.loads((folder / "summary.json").read_text())["trials"]
    summary, progress = tune(tmp_path, {"search.trials": 3})
    assert summary["folder"] == str(folder)
    assert [t["objective"] for t in summary["trials"][:2]] == [t["objective"] for t in stored]
    assert summary["trials"][2]["status"] == "finished"
    assert [f"trial {number}: epoch" in progress for number in range(3)] == [False, False, True]


@pytest.mark.slow
def test_one_search_tries_every_family_and_registers_the_best(tmp_path):
    settings = {"dataset": "demo", **SMALL_DEMO, "train.epochs": 1, "search.trials": 4}
    settings |= {"search.fewest_videos": 3, "search.max_concurrent": 1, "decoding.samples": 2}
    settings |= {"sali4vid-auto.prepare.text.t5": None, "spanwise-auto.prepare.writer": None}
    settings |= {f"{f}-auto.prepare.speech_encoder": None for f in ("framewise", "spanwise")}
    settings |= {f"{f}-auto.init_settings.train.epochs": 1 for f in ("spanwise", "sali4vid")}
    result, progress = run_json(["tune", "auto", *as_arguments(settings)], tmp_path)
    (summary,) = result["searches"]
    rows = summary["spaces"]
    assert [row["family"] for row in rows] == ["framewise", "spanwise", "mccl", "sali4vid"]
    assert rows[0]["new_sentences"] == 0
    assert all("cider" in row["first_trial_reporting"] for row in rows)
    assert [Bundle.open(Path(row["bundle"])).recipe.family for row in rows] == [
        row["family"] for row in rows
    ]
    best = max(rows, key=lambda row: row["best_objective"])["family"]
    assert (summary["family"], summary["model"]["name"]) == (best, f"{best}-demo")
    assert "Sized recipe mccl-auto from the training split" in progress

    registered = Bundle.open(Path(summary["model"]["bundle"]))
    assert str(registered.folder) == summary["refit"]["bundle"]
    assert len(registered.videos.trained_on.marks) == SMALL_DEMO["dataset.generator.train_videos"]
    assert not registered.videos.chosen_on.marks
    assert registered.recipe.decoding.model_dump() == {**summary["fitted_decoding"], "fit": False}
    assert summary["reporting"]["scores"].keys() == summary["refit"]["scores"].keys()

    winner = stages(load_recipe(summary["winner"]["recipe"]))[-1]
    assert winner.decoding.model_dump() == {**summary["fitted_decoding"], "fit": False}
    probe = summary["baseline"]["probe"]["val"]
    logged = mlflow_client(tmp_path / "runs").get_run(summary["run_id"]).data.metrics
    assert logged["probe/val/activitynet/f1"] == pytest.approx(probe["f1"])


@pytest.mark.slow
def test_the_full_run_takes_the_alias_from_a_small_try(tmp_path):
    def train(*settings):
        quick = ["decoding.fit=false", "validation.metrics=[cider]", "validation.every=99"]
        data = ["dataset.generator.train_videos=120", "dataset.generator.val_videos=24"]
        return run_json(["train", "framewise-demo", *quick, *data, *settings], tmp_path)[0]["model"]

    assert train("dataset.max_videos=20", "train.epochs=1", "train.lr=1e-6")["is_champion"]
    full = train()
    assert re.match(r"its cider of .* beats .* of version 1 on \d+ held-out videos", full["reason"])
    alias = mlflow_client(tmp_path / "runs").get_model_version_by_alias(full["name"], "champion")
    assert (full["is_champion"], int(alias.version)) == (True, 2)
