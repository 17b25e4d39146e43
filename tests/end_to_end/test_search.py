"""One longer search on embedded Ray and SQLite, examined from every side."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

from densecue.config.settings import flatten
from densecue.inference.bundle import Bundle
from tests.end_to_end.commands import as_arguments, mlflow_client, run, run_json
from tests.local import SMALL_DEMO

# The first trial's rate lies far above most of the range, so most others learn too slowly to stay.
SPACE = """
recipe: mccl-demo
trials: 4
random_trials: 2
max_concurrent: 1
pruning: {grace_epochs: 1, factor: 4}
settings:
  train.epochs: 3
  train.batch_size: 8
  dataset.generator.train_videos: 160
  validation.objective: cider + 0.5*f1
parameters:
  train.lr: {low: 1e-8, high: 3e-3, log: true}
  loss.caption_weight: {low: 0.5, high: 2}
"""

RELOAD = """
import json, sys
import mlflow, numpy

mlflow.set_tracking_uri("sqlite:///runs/mlflow.db")
model = mlflow.pyfunc.load_model("models:/mccl-demo@champion")
import densecue

val = json.load(open(f"{sys.argv[1]}/val.json"))
rows = [
    {"features": numpy.load(f"{sys.argv[1]}/features/{id_}.npy"), "duration": entry["duration"]}
    for id_, entry in val.items()
]
json.dump({"results": dict(zip(val, model.predict(rows)))}, open("reloaded.json", "w"))
scores = densecue.score("reloaded.json", f"{sys.argv[1]}/val.json", metrics=["cider", "f1"])
print(json.dumps({"code": densecue.__file__, "ray": "ray" in sys.modules, **scores.values}))
"""


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    (folder / "space.yaml").write_text(SPACE)
    result, progress = run_json(["tune", "space.yaml", "--name", "longer"], folder)
    (summary,) = result["searches"]
    client = mlflow_client(folder / "runs")
    return SimpleNamespace(**summary, cwd=folder, progress=progress, client=client)


def study_of(search):
    storage = JournalStorage(JournalFileBackend(f"{search.folder}/optuna.journal"))
    return optuna.load_study(study_name="longer", storage=storage)


def test_the_recipe_comes_first_then_random_trials_then_tpe(search):
    assert [trial["chosen_by"] for trial in search.trials] == ["first", "random", *["tpe"] * 2]
    assert search.trials[0]["settings"] == {"train.lr": 3e-3, "loss.caption_weight": 1}
    # A sampler that never leaves its random start repeats the random trial, and no later one.
    blind = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    draws = [blind.ask(study_of(search).trials[0].distributions).params for _ in range(3)]
    same = [draw == trial["settings"] for draw, trial in zip(draws, search.trials[1:], strict=True)]
    assert same == [True, False, False]


def test_asha_prunes_and_each_pruned_trial_makes_room_for_the_next(search):
    statuses = [trial["status"] for trial in search.trials]
    assert statuses[0] == "finished"
    assert set(statuses) == {"finished", "pruned"}
    assert "pruned" in statuses[:-1]
    for trial, recorded in zip(search.trials, study_of(search).trials, strict=True):
        pruned = trial["status"] == "pruned"
        assert trial["epochs"] == (1 if pruned else 3)
        assert recorded.state.name == ("PRUNED" if pruned else "COMPLETE")


def test_mlflow_has_a_parent_and_a_child_for_each_trial(search):
    parent = search.client.get_run(search.run_id)
    assert (parent.info.status, parent.data.params["search.trials"]) == ("FINISHED", "4")
    assert search.client.get_experiment(parent.info.experiment_id).name == "demo (synthetic)"
    assert len(search.client.search_runs([parent.info.experiment_id])) == 5
    for trial in search.trials:
        child = search.client.get_run(trial["run_id"])
        tags, metrics = child.data.tags, child.data.metrics
        assert tags["mlflow.parentRunId"] == search.run_id
        assert tags["data_fingerprint"] == search.data_fingerprint
        assert {"version.densecue", "version.torch", "version.ray"} <= set(tags)
        assert tags["status"] == trial["status"]
        assert child.info.status == {"finished": "FINISHED", "pruned": "KILLED"}[trial["status"]]
        resolved = flatten(Bundle.open(Path(trial["bundle"])).recipe.to_json())
        assert resolved["train.lr"] == trial["settings"]["train.lr"]
        del resolved["dataset.source"]
        assert child.data.params == {name: str(value) for name, value in resolved.items()}
        assert {"loss/total", "loss/giou", "loss/mil", "loss/agreement"} <= set(metrics)
        history = search.client.get_metric_history(trial["run_id"], "val/activitynet/bleu4")
        assert sorted(point.step for point in history) == list(range(1, trial["epochs"] + 1))
        best = metrics["best/activitynet/cider"] + 0.5 * metrics["best/activitynet/f1"]
        assert metrics["best_objective"] == trial["objective"] == pytest.approx(best)


def test_the_champion_gives_its_logged_score_in_a_fresh_process(search):
    best = search.trials[search.best_trial]
    assert best["objective"] == max(trial["objective"] for trial in search.trials)
    version = search.client.get_model_version_by_alias("mccl-demo", "champion")
    assert (int(version.version), version.run_id) == (1, best["run_id"])
    assert "synthetic" in version.description

    root = Bundle.open(Path(best["bundle"])).recipe.dataset.root
    result = run([sys.executable, "-c", RELOAD, root], search.cwd, MLFLOW_DISABLE_TELEMETRY="true")
    assert result.returncode == 0, result.stderr
    reloaded, logged = json.loads(result.stdout), search.client.get_run(best["run_id"]).data.metrics
    assert reloaded["cider"] == pytest.approx(logged["best/activitynet/cider"])
    assert reloaded["f1"] == pytest.approx(logged["best/activitynet/f1"])
    assert reloaded["cider"] > 0
    assert Path(reloaded["code"]).parts[-3] == "code"
    assert not reloaded["ray"]


def test_progress_is_ours_alone_and_everything_is_written_under_the_output(search):
    lines = search.progress.splitlines()
    ours = ("trial ", "Checking ", "Data set ", "Searching ", "  ")
    assert [line for line in lines if not line.startswith(ours)] == []
    assert sum(": epoch " in line for line in lines) >= sum(t["epochs"] for t in search.trials)
    assert {path.name for path in search.cwd.iterdir()} <= {"runs", "space.yaml", "reloaded.json"}


@pytest.mark.long
def test_a_diverged_trial_fails_alone(tmp_path):
    settings = {
        **SMALL_DEMO,
        "train.epochs": 1,
        "search.trials": 2,
        # The first trial has the recipe's rate, and any sample from this range is enormous.
        "search.parameters": {"train.lr": {"low": 3e-3, "high": 1e30}},
    }
    result, progress = run_json(["tune", "mccl-demo", *as_arguments(settings)], tmp_path)
    (summary,) = result["searches"]
    assert [trial["status"] for trial in summary["trials"]] == ["finished", "failed"]
    assert "trial 1: failed: the loss became nan in epoch 1" in progress
    assert summary["best_trial"] == 0
    failed = mlflow_client(tmp_path / "runs").get_run(summary["trials"][1]["run_id"])
    assert failed.info.status == "FAILED"
    assert "try a lower train.lr" in failed.data.tags["error"]
