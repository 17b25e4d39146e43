"""One longer search on embedded Ray and SQLite, examined from every side.

On the way it loses a worker, and then its driver.
"""

import json
import os
import re
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import optuna
import psutil
import pytest
import torch
import yaml
from optuna.storages.journal import JournalFileBackend, JournalStorage

from densecue.config.settings import flatten
from densecue.inference.bundle import Bundle
from densecue.training.examples import derived_seed
from tests.end_to_end.commands import (
    DENSECUE,
    finish,
    mlflow_client,
    read_until,
    run,
    run_json,
    start,
    still_alive,
    train_workers,
)
from tests.local import densecue_json, make_job, train

pytestmark = pytest.mark.slow

# Nearly all of the range is too small to learn anything, so every trial but the first stays
# untrained. They tie, and TPE therefore draws the same values on any processor.
SPACE = """
recipe: mccl-demo
trials: 5
random_trials: 2
pruning: {grace_epochs: 2, factor: 100}
reruns: {trials: 1, seeds: 2}
settings:
  train.epochs: 4
  train.batch_size: 8
  dataset.generator.train_videos: 160
  validation.objective: cider + 0.5*f1
parameters:
  train.lr: {low: 1e-300, high: 3e-3, log: true}
  loss.caption_weight: {low: 0.5, high: 2}
"""

# One worker takes every CPU, so there is room for one trial at a time.
COMMAND = ["tune", "space.yaml", f"resources.cpus_per_worker={os.cpu_count()}"]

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
    driver = start([*DENSECUE, *COMMAND], folder)
    try:
        progress = read_until(driver, "trial 0: epoch 1/")
        (worker,) = train_workers(driver)
        worker.kill()
        progress += read_until(driver, "trial 0: epoch 3/")
        workers, family = train_workers(driver), psutil.Process(driver.pid).children(recursive=True)
    finally:
        driver.kill()
    survivors = still_alive(workers)
    # Two of Ray's agents would go on calling their dead head.
    for process in still_alive(family, seconds=2):
        process.kill()
    progress += finish(driver).stderr
    result, continued = run_json(COMMAND, folder)
    (summary,) = result["searches"]
    return SimpleNamespace(
        **summary,
        cwd=folder,
        progress=progress + continued,
        survivors=survivors,
        client=mlflow_client(folder / "runs"),
    )


def study_of(search):
    storage = JournalStorage(JournalFileBackend(f"{search.folder}/optuna.journal"))
    return optuna.load_study(study_name=search.name, storage=storage)


def test_the_recipe_comes_first_then_random_trials_then_tpe(search):
    assert [trial["chosen_by"] for trial in search.trials] == ["first", "random", *["tpe"] * 3]
    assert search.trials[0]["settings"] == {"train.lr": 3e-3, "loss.caption_weight": 1}
    # A sampler that never leaves its random start repeats the random trial, and no later one.
    samplers = (optuna.samplers.RandomSampler(derived_seed(0, number)) for number in range(1, 5))
    space = study_of(search).trials[0].distributions
    draws = [optuna.create_study(sampler=sampler).ask(space).params for sampler in samplers]
    same = [draw == trial["settings"] for draw, trial in zip(draws, search.trials[1:], strict=True)]
    assert same == [True, False, False, False]


def test_four_trials_in_a_row_are_pruned_with_room_for_one(search):
    assert "up to 1 at a time" in search.progress
    assert all(trial["settings"]["train.lr"] < 1e-9 for trial in search.trials[1:])
    assert [trial["status"] for trial in search.trials] == ["finished", *["pruned"] * 4]
    for trial, recorded in zip(search.trials, study_of(search).trials, strict=True):
        pruned = trial["status"] == "pruned"
        assert trial["epochs"] == (2 if pruned else 4)
        assert recorded.state.name == ("PRUNED" if pruned else "COMPLETE")


def test_mlflow_has_a_parent_and_a_child_for_each_trial(search):
    parent = search.client.get_run(search.run_id)
    assert (parent.info.status, parent.data.params["search.trials"]) == ("FINISHED", "5")
    assert search.client.get_experiment(parent.info.experiment_id).name == "demo (synthetic)"
    assert len(search.client.search_runs([parent.info.experiment_id])) == 1 + 5 + 2
    artifacts = {artifact.path for artifact in search.client.list_artifacts(search.run_id)}
    assert {"history.png", "importances.png", "summary.json", "winner"} <= artifacts
    for trial in search.trials:
        child = search.client.get_run(trial["run_id"])
        tags, metrics = child.data.tags, child.data.metrics
        assert tags["mlflow.parentRunId"] == search.run_id
        assert tags["data_fingerprint"] == search.data_fingerprint
        assert {"version.densecue", "version.torch", "version.ray"} <= set(tags)
        assert tags["status"] == trial["status"]
        assert child.info.status == {"finished": "FINISHED", "pruned": "KILLED"}[trial["status"]]
        resolved = flatten(Bundle.open(Path(search.model["bundle"])).recipe.to_json())
        resolved |= trial["settings"]
        del resolved["dataset.source"]
        assert child.data.params == {name: str(value) for name, value in resolved.items()}
        assert {"loss/total", "loss/giou", "loss/mil", "loss/agreement"} <= set(metrics)
        history = search.client.get_metric_history(trial["run_id"], "tuning/activitynet/bleu4")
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
    assert reloaded["cider"] == pytest.approx(logged["reporting/val/activitynet/cider"])
    assert reloaded["f1"] == pytest.approx(search.reporting["scores"]["f1"])
    assert reloaded["cider"] > 0
    assert Path(reloaded["code"]).parts[-3] == "code"
    assert not reloaded["ray"]


@pytest.fixture
def as_many_threads_as_the_worker():
    """The rounding of sums depends on their number."""
    before = torch.get_num_threads()
    torch.set_num_threads(os.cpu_count())
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("as_many_threads_as_the_worker")
def test_the_kills_cost_no_epoch_and_change_no_weight(search, shared_output):
    assert search.survivors == []
    assert re.findall(r"trial 0: epoch (\d)", search.progress) == list("1234")
    assert "trial 0: restarting after epoch" in search.progress
    assert len(search.client.search_model_versions()) == 1
    bundle = Bundle.open(Path(search.model["bundle"]))
    settings = yaml.safe_load(SPACE)["settings"] | {"validation.tuning_share": 0.15}
    reports, unbroken = train(make_job("mccl-demo", shared_output, settings, "unbroken"))
    curve = search.client.get_metric_history(search.trials[0]["run_id"], "loss/total")
    assert sorted((p.step, p.value) for p in curve) == [
        (r.epoch, r.losses["total"]) for r in reports
    ]
    torch.testing.assert_close(bundle.weights(), Bundle.open(unbroken).weights(), atol=0, rtol=0)


def test_the_summary_keeps_the_splits_apart_and_only_the_winner_keeps_weights(search, capsys):
    assert (search.selection["split"], search.reporting["split"]) == ("tuning", "val")
    assert not search.reporting["is_selection_split"]
    assert set(search.baseline["scores"]) == {"tuning", "val"}
    (candidate,) = search.reruns["candidates"]
    assert len({search.trials[0]["objective"], *candidate["objectives"]}) == 3
    assert search.reruns["verdict"].startswith("No trial beat the paper's setting")
    weights = [*Path(search.folder).rglob("model.safetensors"), *search.cwd.rglob("*.pt")]
    assert [str(path.parent) for path in weights] == [search.model["bundle"]]
    page = Path(densecue_json(capsys, "report", search.folder)["report"]).read_text()
    assert search.baseline["caption"] in page


@pytest.mark.long
def test_the_same_command_again_adds_nothing_and_the_winner_retrains(search):
    result, progress = run_json(COMMAND, search.cwd)
    assert ": epoch " not in progress
    assert result["searches"][0]["model"] == search.model
    changed = run([*DENSECUE, *COMMAND, "train.epochs=5", "--name", search.name], search.cwd)
    assert changed.returncode == 2
    assert "train.epochs was 4, and is now 5" in changed.stderr
    assert len(search.client.search_model_versions()) == 1
    summary, progress = run_json(shlex.split(search.winner["command"])[1:], search.cwd)
    assert "train: 160 videos" in progress
    assert summary["best_epoch"] == summary["epochs"] == search.trials[0]["best_epoch"]
    assert not summary["reporting"]["is_selection_split"]


def test_progress_is_ours_alone_and_everything_is_written_under_the_output(search):
    lines = search.progress.splitlines()
    ours = ("trial ", "Checking ", "Data set ", "Searching ", "Continuing ", "Scoring ", "  ")
    ours += ("space: ",)
    assert [line for line in lines if not line.startswith(ours)] == []
    assert {path.name for path in search.cwd.iterdir()} <= {"runs", "space.yaml", "reloaded.json"}
