"""Delivery to a real MLflow server that goes down and comes back."""

import pytest
from mlflow import MlflowClient

from densecue.data.prepare import prepare_shards
from densecue.families import load_recipe
from densecue.runs.state import TOP, Entry, JobState
from densecue.tracking.location import Location
from densecue.tracking.tracker import Tracker
from densecue.tracking.uploader import Uploader
from tests.hosts import SERVICES_ADDRESS, kill_tree, private_network, wait_for
from tests.local import SMALL_DEMO
from tests.search.made_up import report
from tests.servers import start_mlflow


@pytest.mark.slow
def test_what_happens_in_an_outage_arrives_later_and_once(shared_output, monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@{SERVICES_ADDRESS}:5000")
    recipe = load_recipe("mccl-demo", SMALL_DEMO)
    shards, settings = prepare_shards(recipe.dataset, shared_output), recipe.to_json()
    with private_network() as network:
        store = f"sqlite:///{network.folder}/mlflow.db", network.folder / "artifacts"
        server = start_mlflow(network, *store)
        tracker, folder = Tracker(Location.of(network.folder)), network.folder / "job"
        with JobState.open(folder, {}) as state, Uploader(tracker, state, shards) as uploader:
            top = state.begin(Entry(key=TOP, name="job", kind="run", settings=settings))
            top.reports.append(report(1, 10.0))
            top_id = uploader.when_delivered(lambda runs: runs[TOP].id)
            kill_tree(server)
            top.reports.append(report(2, 20.0))
            child = Entry(key="trial-000", name="trial 0", kind="trial", settings=settings)
            state.begin(child).end("pruned")
            state.save()
            wait_for(lambda: "MLflow is unavailable" in caplog.text)
        assert "Repeat the command to deliver them" in caplog.text
        assert "hunter2" not in caplog.text

        start_mlflow(network, *store)
        with JobState.open(folder, {}) as state, Uploader(tracker, state, shards) as uploader:
            state.entries[TOP].reports.append(report(3, 30.0))
            ids = uploader.when_delivered(lambda runs: {key: run.id for key, run in runs.items()})
        client = MlflowClient()
        assert ids[TOP] == top_id
        history = client.get_metric_history(top_id, "objective")
        assert sorted((point.step, point.value) for point in history) == [(1, 10), (2, 20), (3, 30)]
        runs = client.search_runs([tracker.experiment(recipe.dataset)])
        assert {(run.info.run_name, run.info.status, run.data.tags["status"]) for run in runs} == {
            ("job", "KILLED", "interrupted"),
            (f"job / {recipe.family} / trial 0", "KILLED", "pruned"),
        }
        assert len(runs) == 2
