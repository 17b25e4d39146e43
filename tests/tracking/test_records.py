"""What a paper needs on record: evaluations, sources, steps, and the choice of the champion."""

import json
import subprocess
from pathlib import Path
from statistics import fmean
from urllib.parse import parse_qs

import numpy as np
import pytest
from mlflow.models import Model

import densecue
from densecue.cli import main
from densecue.data.shards import Shards
from densecue.inference.bundle import Bundle
from densecue.runs.champion import Verdict
from densecue.runs.state import TOP, Entry, JobState
from densecue.tracking.location import Location
from densecue.tracking.registry import register
from densecue.tracking.tracker import Tracker
from densecue.tracking.uploader import Uploader
from densecue.training.job import Activity, Samples, StepReport
from tests.local import SMALL_DEMO, densecue_json, make_job


@pytest.fixture(scope="module")
def tracker(tmp_path_factory):
    return Tracker(Location.of(tmp_path_factory.mktemp("records")))


@pytest.fixture(scope="module")
def small(shared_output):
    return make_job("mccl-demo", shared_output, SMALL_DEMO)


def test_an_evaluation_is_logged_with_its_baselines_and_sources(
    tracker, trained_mccl, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "First"], check=True)
    flags = ["--output", tracker.location.output, "--metrics", "cider", "f1"]
    result = densecue_json(capsys, "evaluate", trained_mccl[1], *flags)

    run = tracker.client.get_run(result["run_id"])
    assert result["baselines"]["blind"]["cider"] < result["baselines"]["probe"]["cider"]
    short = {"val_cider": result["cider"], "val_f1": result["f1"]}
    assert run.data.metrics == short | {
        f"{who}/val/activitynet/{metric}": pytest.approx(scores[metric])
        for who, scores in {"reporting": result, **result["baselines"]}.items()
        for metric in ("cider", "f1")
    }
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert run.data.tags["mlflow.source.git.commit"] == commit
    assert run.data.tags["command"].startswith(f"densecue evaluate {trained_mccl[1]} --output")
    assert [each.dataset.name for each in run.inputs.dataset_inputs] == ["demo (synthetic)"]
    page, _, query = result["runs_url"].partition("?")
    assert page == f"http://127.0.0.1:5000/#/experiments/{run.info.experiment_id}/runs"
    (key,) = parse_qs(query)["viewStateShareKey"]
    tags = tracker.client.get_experiment(run.info.experiment_id).tags
    columns = json.loads(tags[f"mlflow.sharedViewState.{key}"])["selectedColumns"]
    assert "metrics.`val_f1`" in columns
    assert len(result["by_video"]) == 61
    assert fmean(v["cider"] for v in result["by_video"].values()) == pytest.approx(result["cider"])


def test_a_hidden_test_set_gets_the_events_of_the_open_one(trained_mccl, tmp_path, capsys):
    root = Path(Bundle.open(trained_mccl[1]).recipe.dataset.root)
    val = json.loads((root / "val.json").read_text())
    durations = {id_: entry["duration"] for id_, entry in list(val.items())[:9]}
    (tmp_path / "test.json").write_text(json.dumps(durations))
    flags = ["--videos", tmp_path / "test.json", "--output", tmp_path]
    result = densecue_json(capsys, "evaluate", trained_mccl[1], *flags)
    assert "cider" not in result
    found = json.loads(Path(result["predictions"]).read_text())["results"]

    model = densecue.load(trained_mccl[1])
    features = [np.load(root / "features" / f"{id_}.npy") for id_ in durations]
    singly = list(map(model.caption, features, durations.values()))
    together = model.caption_many(iter(features), durations.values())
    assert list(found) == list(durations)
    for written, alone, batched in zip(found.values(), singly, together, strict=True):
        assert [e["sentence"] for e in written] == [e.sentence for e in alone]
        assert [e.sentence for e in batched] == [e.sentence for e in alone]
        assert [e.end for e in batched] == pytest.approx([e.end for e in alone], abs=1e-3)
    with pytest.raises(densecue.InputError, match="durations has fewer items"):
        model.caption_many(features, [10.0])
    with pytest.raises(densecue.InputError, match="video 1: its features are 3 wide"):
        model.caption_many([features[0], features[1][:, :3]], [10.0, 10.0])


def test_steps_system_metrics_and_samples_reach_the_run(tracker, small):
    with JobState.open(tracker.location.output / "job", {}) as state:
        state.begin(Entry(key=TOP, name="job", kind="run", settings=small.recipe.to_json()))
        steps = [StepReport(step, {"loss": 1 / step}, 1e9 + step) for step in (10, 20)]
        system = {"cpu_utilization_percentage": 50.0}
        state.activities.append((TOP, Activity(20, 40, "", steps, [Samples(1, "café")], system)))
        run = Uploader(tracker, state, Shards.open(small.shards)).when_delivered(dict)[TOP]
    history = tracker.client.get_metric_history(run.id, "step/loss")
    assert [(point.step, point.value) for point in history] == [(10, 0.1), (20, 0.05)]
    assert tracker.client.get_run(run.id).data.metrics["system/cpu_utilization_percentage"] == 50
    (file,) = (tracker.location.output / "artifacts").rglob("samples/epoch-001.txt")
    assert file.read_text(encoding="utf-8") == "café"


def test_promote_moves_the_champion_which_a_run_can_start_from(
    tracker, trained_mccl, small, capsys
):
    bundle, output = Bundle.open(trained_mccl[1]), ["--output", str(tracker.location.output)]
    for name in ("one", "two"):
        run = tracker.start_run(name, bundle.recipe, Shards.open(small.shards))
        second = register(tracker, run, bundle, lambda *_: Verdict(False, "it lost"))
    assert not second.is_champion
    saved = Model.load(next(tracker.location.output.rglob("MLmodel")))
    assert saved.signature.outputs.input_names() == ["events"]
    moved = densecue_json(capsys, "promote", second.uri, *output)
    assert moved == {"name": "mccl-demo", "version": 2, "previous": 1}
    assert int(tracker.client.get_model_version_by_alias("mccl-demo", "champion").version) == 2
    assert main(["promote", "models:/mccl-demo/3", *output]) == 2
    assert "cannot promote models:/mccl-demo/3" in capsys.readouterr().err

    start = "init_from=models:/mccl-demo@champion"
    plan = densecue_json(capsys, "train", "mccl-demo", start, "--dry-run", *output)["plan"]
    fetched = Path(plan["starts_from"], "model.safetensors")
    assert fetched.read_bytes() == (bundle.folder / "model.safetensors").read_bytes()
