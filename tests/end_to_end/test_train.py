import ipaddress
import json
import re
import shutil
import signal
from pathlib import Path

import psutil
import pytest

from densecue.data.shards import Shards
from densecue.inference import evaluation
from densecue.inference.bundle import Bundle
from densecue.inference.captioner import Captioner
from densecue.metrics import Scorer
from tests.end_to_end import commands
from tests.end_to_end.commands import DENSECUE, as_arguments, mlflow_client, run
from tests.local import SEED, SMALL_DEMO, make_job, train

pytestmark = pytest.mark.slow
# With four events in each video, some overlap the true ones however little has been learned.
SETTINGS = {**SMALL_DEMO, **SEED, "train.epochs": 3, "train.batch_size": 5, "model.min_events": 4}


@pytest.fixture(scope="module")
def two_workers(tmp_path_factory):
    """A run on two workers, traced where strace and a network namespace are to be had."""
    folder = tmp_path_factory.mktemp("train")
    tracer = []
    if shutil.which("strace") and commands.without_network():
        tracer = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,bind", "-o", "trace"]
    arguments = ["train", "mccl-demo", *as_arguments(SETTINGS), "resources.workers=2"]
    (folder / "home").mkdir()
    result = run(
        [*tracer, *DENSECUE, *arguments, "--name", "two"], folder, HOME=str(folder / "home")
    )
    assert result.returncode == 0, result.stderr
    return folder, result


def test_two_ray_workers_follow_the_curve_and_scores_of_one_process(two_workers, shared_output):
    folder, _ = two_workers
    summary = json.loads((folder / "runs/two/summary.json").read_text())
    job = make_job("mccl-demo", shared_output, SETTINGS, "one-process")
    reports, _ = train(job)
    client = mlflow_client(folder / "runs")

    def curve(name):
        history = client.get_metric_history(summary["run_id"], name)
        return [point.value for point in sorted(history, key=lambda point: point.step)]

    assert curve("loss/total") == pytest.approx([r.losses["total"] for r in reports], rel=2e-3)
    # The workers' own weights are scored here, since two trainings differ by their rounding.
    shards, model = Shards.open(job.shards), Captioner(Bundle.open(Path(summary["bundle"])), "cpu")
    predictions = evaluation.predict(model, shards.records("val"), windows=False)
    with Scorer(shards.references("val"), "activitynet", ["recall"]) as scorer:
        recall = scorer.score(predictions).values["recall"]
    # Of seven videos, losing one or counting one twice would move the recall by a seventh.
    assert curve("val/activitynet/recall")[-1] == pytest.approx(recall)
    assert recall > 0


def test_the_run_ends_with_its_model_and_the_way_to_the_ui(two_workers):
    folder, result = two_workers
    assert "mccl on demo (synthetic)" in result.stdout
    assert "Registered models:/mccl-demo/1. It is the champion" in result.stdout
    link = json.loads((folder / "runs/two/summary.json").read_text())["runs_url"]
    assert result.stdout.endswith(f"densecue ui --output {folder / 'runs'}\nand then open {link}\n")


@pytest.mark.parametrize("call", ["connect", "bind"])
def test_nothing_beyond_loopback_is_contacted_or_listened_on(two_workers, call):
    trace = two_workers[0] / "trace"
    if not trace.exists():
        pytest.skip("needs strace and network namespaces")
    calls = re.findall(call + r'\(\d+, \{sa_family=AF_INET6?,[^}]*?"([^"]+)"', trace.read_text())
    addresses = {ipaddress.ip_address(text.removeprefix("::ffff:")) for text in calls}
    assert addresses
    assert [address for address in addresses if not address.is_loopback] == []


def test_resources_that_can_never_be_met_are_refused_before_any_wait_or_training(tmp_path):
    result = run([*DENSECUE, "tune", "resources.cpus_per_worker=4096"], tmp_path)
    assert result.returncode == 2
    assert "the run needs 1 worker with 4096 CPU" in result.stderr
    assert "have room for 0" in result.stderr
    assert "start_timeout" not in result.stderr
    assert "Traceback" not in result.stderr
    assert {path.name for path in (tmp_path / "runs").iterdir()} == {"cache", "shards"}


def test_a_fault_that_only_the_first_trial_finds_ends_the_search_with_one_message(tmp_path):
    unchecked = {"prepare.min_word_count": 9999, "allow": ["lost_labels"]}
    settings = as_arguments({**SETTINGS, **unchecked, "search.max_concurrent": 1})
    result = run([*DENSECUE, "tune", "mccl-demo", *settings], tmp_path)
    assert result.returncode == 2, result.stderr
    assert result.stderr.endswith("occurs prepare.min_word_count=9999 times; lower it\n")
    assert "Traceback" not in result.stderr
    assert "trial 1" not in result.stderr


@pytest.mark.parametrize(
    ("job", "number"),
    [
        ("train", signal.SIGTERM),
        pytest.param("train", signal.SIGINT, marks=pytest.mark.long),
        pytest.param("tune", signal.SIGINT, marks=pytest.mark.long),
    ],
)
def test_an_interrupted_job_says_so_and_leaves_no_process(tmp_path, job, number):
    settings = {**SETTINGS, "train.epochs": 10_000} | (
        {"search.trials": 1} if job == "tune" else {}
    )
    process = commands.start([*DENSECUE, job, "mccl-demo", *as_arguments(settings)], tmp_path)
    assert any(": epoch 1/" in line for line in process.stderr)
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    result = commands.finish(process, timeout=120)
    assert result.returncode == 128 + number
    assert result.stderr.endswith(f"densecue {job}: interrupted\n")
    assert commands.still_alive(family) == []
    client = mlflow_client(tmp_path / "runs")
    runs = client.search_runs([client.get_experiment_by_name("demo (synthetic)").experiment_id])
    assert {(r.info.status, r.data.tags["status"]) for r in runs} == {("KILLED", "interrupted")}
    assert not client.search_registered_models()
