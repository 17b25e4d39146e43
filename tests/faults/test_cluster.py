"""Searches with DDP across two nodes, while their parts are killed. scripts/test-faults runs it."""

import hashlib
import json
import re
import signal
import subprocess
from urllib.parse import urlsplit

import pytest
from mlflow import MlflowClient

from tests.end_to_end.commands import as_arguments, finish, read_until, still_alive, train_workers
from tests.faults.cluster import OUTPUT, Cluster
from tests.hosts import SERVICES_ADDRESS, kill_tree, private_network, wait_for
from tests.local import SMALL_DEMO
from tests.servers import BUCKET, program, s3_client

pytestmark = pytest.mark.long

TRIALS, EPOCHS = 2, 5
SETTINGS = {
    **SMALL_DEMO,
    "search.trials": TRIALS,
    "search.pruning.enabled": False,
    # The trials then share their examples and their workers, which saves minutes.
    "search.parameters": {"train.lr": {"low": 1e-5, "high": 6e-3, "log": True}},
    "train.epochs": EPOCHS,
    # The last epoch is the one kept, so the weights show every step of the run.
    "train.stop_after": EPOCHS,
    "train.batch_size": 5,
    "model.dropout": 0.1,
    "resources.workers": 2,
    "resources.start_timeout": 300,
}


@pytest.fixture(scope="module")
def cluster():
    with private_network() as network:
        cluster = Cluster(network)
        cluster.client = MlflowClient(*[f"http://{SERVICES_ADDRESS}:5000"] * 2)
        cluster.printed = []
        yield cluster


def search(cluster, name, space="mccl-demo", changes=None, output=OUTPUT):
    settings = as_arguments(SETTINGS | (changes or {}))
    return cluster.densecue("tune", space, *settings, "--name", name, "--output", output)


def ended(cluster, driver, earlier=""):
    """Check a search that should have finished. Gives its progress, and each trial's weights."""
    result = finish(driver)
    progress = earlier + result.stderr
    cluster.printed += [progress, result.stdout]
    assert result.returncode == 0, progress
    (summary,) = json.loads(result.stdout)["searches"]
    assert [(t["status"], t["epochs"]) for t in summary["trials"]] == [
        ("finished", EPOCHS)
    ] * TRIALS

    client, parent = cluster.client, cluster.client.get_run(summary["run_id"])
    query = f"tags.`densecue.job` = '{parent.data.tags['densecue.job']}'"
    runs = client.search_runs([parent.info.experiment_id], query)
    assert {run.info.status for run in runs} == {"FINISHED"}
    trials = {run.info.run_id for run in runs if run.data.tags["kind"] == "trial"}
    assert trials == {trial["run_id"] for trial in summary["trials"]}
    for trial in summary["trials"]:
        steps = [point.step for point in client.get_metric_history(trial["run_id"], "loss/total")]
        assert sorted(steps) == list(range(1, EPOCHS + 1))
        shown = re.findall(rf"trial {trial['number']}: epoch (\d+)/", progress)
        assert len(shown) == len(set(shown))
    versions = [v for v in client.search_model_versions() if v.run_id in trials]
    assert [int(v.version) for v in versions] == [summary["model"]["version"]]

    s3, weights = s3_client(cluster.s3), []
    for trial in summary["trials"]:
        key = f"{urlsplit(trial['bundle']).path[1:]}/model.safetensors"
        content = s3.get_object(Bucket=BUCKET, Key=key)["Body"].read()
        weights.append(hashlib.sha256(content).hexdigest())
    return progress, weights


@pytest.fixture(scope="module")
def unbroken(cluster):
    driver = search(cluster, "unbroken")
    progress = read_until(driver, "trial 0: epoch 1/")
    assert [len(train_workers(node)) for node in (cluster.head, cluster.node)] == [1, 1]
    _, weights = ended(cluster, driver, progress)
    assert len(set(weights)) == TRIALS
    return weights


def test_an_mccl_search_spans_both_nodes_and_frees_them(cluster, unbroken):
    assert cluster.placement_groups() == []


def test_a_sali4vid_search_spans_both_nodes_and_its_model_loads_from_s3(cluster):
    driver = search(cluster, "sali4vid", "sali4vid-demo", {"init_settings.train.epochs": 2})
    progress, _ = ended(cluster, driver)
    assert progress.count("stage 1: epoch") == 2
    for model in ("models:/sali4vid-demo@champion", f"{OUTPUT}/sali4vid/trial-000/model-epoch-5"):
        command = ["evaluate", model, "--metrics", "f1", "--output", OUTPUT]
        result = finish(cluster.densecue(*command))
        assert result.returncode == 0, result.stderr
        assert json.loads(result.stdout)["split"] == "val"
    result = finish(cluster.densecue("report", "sali4vid", "--output", OUTPUT))
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["logged"]
    s3_client(cluster.s3).head_object(Bucket=BUCKET, Key="runs/sali4vid/report.html")


def test_a_killed_worker_is_replaced(cluster, unbroken):
    driver = search(cluster, "worker")
    progress = read_until(driver, "trial 0: epoch 2/")
    train_workers(cluster.node)[0].kill()
    progress, weights = ended(cluster, driver, progress)
    assert "trial 0: restarting after epoch" in progress
    assert weights == unbroken


def test_a_killed_node_is_waited_for(cluster, unbroken):
    driver = search(cluster, "node")
    progress = read_until(driver, "trial 1: epoch 2/")
    cluster.kill_node()
    progress += read_until(driver, "trial 1: restarting after epoch")
    # Another host, with an empty disk.
    cluster.add_node()
    assert ended(cluster, driver, progress)[1] == unbroken


def test_a_killed_driver_is_continued_by_the_same_command(cluster, unbroken):
    driver = search(cluster, "driver")
    progress = read_until(driver, "trial 1: epoch 2/")
    driver.kill()
    progress += finish(driver).stderr
    progress, weights = ended(cluster, search(cluster, "driver"), progress)
    assert "trial 1: going on after epoch" in progress
    assert weights == unbroken


def test_training_outlasts_a_killed_mlflow(cluster, unbroken):
    driver = search(cluster, "mlflow")
    progress = read_until(driver, "trial 0: epoch 2/")
    kill_tree(cluster.mlflow)
    progress += read_until(driver, "trial 1: finished")
    cluster.start_mlflow()
    progress, weights = ended(cluster, driver, progress)
    assert "MLflow is unavailable" in progress
    assert weights == unbroken


def test_a_second_driver_is_refused_and_sigterm_leaves_nothing_behind(cluster):
    endless = {"train.epochs": 10_000, "train.stop_after": None}
    driver = search(cluster, "endless", changes=endless)
    read_until(driver, "trial 0: epoch 1/")
    second = finish(search(cluster, "endless", changes=endless))
    assert second.returncode == 2
    assert f"another process is writing to {OUTPUT}/endless" in second.stderr

    workers = [*train_workers(cluster.head), *train_workers(cluster.node)]
    assert len(workers) == 2
    driver.send_signal(signal.SIGTERM)
    assert finish(driver, timeout=120).returncode == 143
    assert still_alive(workers) == []
    wait_for(lambda: cluster.placement_groups() == [], seconds=60)
    experiment = cluster.client.get_experiment_by_name("demo (synthetic)").experiment_id
    runs = cluster.client.search_runs([experiment], "params.`train.epochs` = '10000'")
    assert [run.data.tags["status"] for run in runs] == ["interrupted"] * 2


def test_a_folder_that_one_node_lacks_is_refused_before_training(cluster):
    result = finish(search(cluster, "unshared", output=cluster.network.local / "runs"))
    assert result.returncode == 2
    assert f"the node at {cluster.node_address} does not share" in result.stderr


def test_a_shared_folder_serves_as_well_as_s3(cluster):
    output = cluster.network.folder / "shared"
    result = finish(search(cluster, "folder", changes={"search.trials": 1}, output=output))
    assert result.returncode == 0, result.stderr
    assert (output / f"folder/trial-000/model-epoch-{EPOCHS}/model.safetensors").is_file()


def test_no_secret_reaches_a_log_the_database_or_the_store(cluster, unbroken):
    environment, folder = cluster.environment, cluster.network.folder
    secrets = [environment["AWS_SECRET_ACCESS_KEY"], environment["RAY_AUTH_TOKEN"]]
    secrets.append(urlsplit(environment["MLFLOW_TRACKING_URI"]).password)
    dump = [program("pg_dump"), "--host=127.0.0.1", "--username=mlflow", "postgres"]
    contents = {"database": subprocess.run(dump, check=True, capture_output=True).stdout}
    assert b"train.batch_size" in contents["database"]
    contents["progress"] = "".join(cluster.printed).encode()
    for pattern in ("disk-*/**/*", "s3/**/*", "*.log"):
        files = (path for path in folder.glob(pattern) if path.is_file() and not path.is_symlink())
        contents |= {str(path): path.read_bytes() for path in files}
    assert [
        name for name, text in contents.items() if any(s.encode() in text for s in secrets)
    ] == []
