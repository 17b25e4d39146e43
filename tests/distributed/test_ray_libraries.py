"""Ray Data, Train and Tune as we use them, each time on a real Ray in a process of its own."""

import json
import re
import secrets
import sys

import pytest

from tests.end_to_end.commands import ROOT, as_arguments, changed_release, run, run_json
from tests.local import SMALL_DEMO, make_job

TWO_GPUS = '{"CPU": 4, "GPU": 2}'

STREAM = """
import json, sys, tempfile, time
from pathlib import Path
import numpy as np
from densecue.config.recipe import Train
from densecue.distributed.cluster import ray_session
from densecue.training.examples import Examples
from densecue.training.examples import epoch_rows

examples, settings = Examples(Path(sys.argv[1])), Train(epochs=3, batch_size=4)

def read(stream):
    found = stream(range(2, 4))
    streamed = [next(found)]
    # While the loop is busy with a window, and the next has been read, reading must rest.
    shares = []
    while len(shares) < 30 and min(shares, default=1) > 0.3:
        before = time.process_time()
        time.sleep(1)
        shares.append(time.process_time() - before)
    streamed += found
    rows = [row for epoch in (2, 3) for row in epoch_rows(examples, settings, epoch, 0, 1)]
    same = [
        ours.keys() == theirs.keys() and all(np.array_equal(ours[key], theirs[key]) for key in ours)
        for ours, theirs in zip(streamed, examples.read(rows), strict=True)
    ]
    Path(result).write_text(json.dumps({"same": same, "idle_cpu": min(shares)}))

result = sys.argv[2]
with ray_session(), tempfile.TemporaryDirectory() as scratch:
    from ray.train import RunConfig
    from ray.train.torch import TorchTrainer
    from densecue.distributed.ingest import EpochWindows
    from densecue.distributed.trainer import torch_config

    windows = EpochWindows(examples, settings, 1, window_bytes=int(12.5 * examples.mean_bytes))
    assert len(windows.datasets()) == 3 * 3
    TorchTrainer(
        lambda: read(windows.stream),
        torch_config=torch_config(1),
        datasets=windows.datasets(),
        dataset_config=windows,
        run_config=RunConfig(storage_path=scratch),
    ).fit()
"""


@pytest.mark.slow
def test_the_stream_gives_the_rows_in_order_and_rests_while_it_waits(shared_output, tmp_path):
    job = make_job("mccl-demo", shared_output, SMALL_DEMO)
    result = run([sys.executable, "-c", STREAM, job.examples, tmp_path / "found.json"], ROOT)
    assert result.returncode == 0, result.stderr
    found = json.loads((tmp_path / "found.json").read_text())
    assert found["same"] == [True] * 2 * 28
    assert found["idle_cpu"] <= 0.3


STOCK_CALLBACK = """
import faulthandler, sys, tempfile
from densecue.distributed.cluster import ray_session

def trial(config):
    from ray.tune.integration.ray_train import TuneReportCallback

    callback = TuneReportCallback()
    with open(stacks, "w") as file:
        for _ in range(100):
            # If a round never ends, this writes down where each thread waits, and ends the trial.
            faulthandler.dump_traceback_later(10, file=file, exit=True)
            callback.after_report(None, [{"from": "the controller"}], None)
            tune.report({"from": "the trial"})
        faulthandler.cancel_dump_traceback_later()

stacks = sys.argv[1]
with ray_session(), tempfile.TemporaryDirectory() as scratch:
    from ray import tune

    tune.Tuner(trial, run_config=tune.RunConfig(storage_path=scratch, verbose=0)).fit()
"""


@pytest.mark.long
def test_the_stock_callback_hangs_a_trial_that_also_reports_by_itself(tmp_path):
    """It is why there is a mailbox. Tune's thread waits for room in a queue that it alone reads."""
    result = run([sys.executable, "-c", STOCK_CALLBACK, tmp_path / "stacks"], ROOT)
    assert result.returncode == 0, result.stderr
    waiting = r"in _report_training_result\n.* in report\n.* in _get_result_from_queues"
    assert re.search(waiting, (tmp_path / "stacks").read_text())


PREPARE = """
import json, os, sys
from dataclasses import replace
from pathlib import Path
import psutil
from densecue.errors import HaltError, InputError
from densecue.distributed.cluster import ray_session
from densecue.data.prepare import locate, prepare_shards
from densecue.families import load_recipe

output, recipe = Path(sys.argv[1]), load_recipe("mccl-demo", json.loads(sys.argv[2]))
recipe = recipe.model_copy(update={"dataset": locate(recipe.dataset, output)})
with ray_session():
    import ray
    from densecue.distributed.trial import prepare_on_ray
    from densecue.distributed.resources import allocate, live_nodes, wait_until_free
    from densecue.distributed.tasks import run_task

    (node,) = live_nodes()
    seen = {"default": allocate(recipe.resources, [node]).gpus}
    try:
        allocate(recipe.resources.model_copy(update={"gpus_per_worker": 1}), [node])
    except InputError as error:
        seen["refusal"] = str(error)

    # From here on the GPUs are taken to work, and another node's are not.
    working, other = replace(node, gpus=2, cuda_failure=None), replace(node, id="0" * 56)
    allocation = allocate(recipe.resources, [working, other])
    seen["allocation"] = [allocation.gpus, allocation.concurrent_runs]
    wait_until_free(allocation, 120)
    try:
        wait_until_free(replace(allocation, unfit_nodes=(node.id,)), 1)
    except HaltError:
        seen["avoided"] = True

    def place():
        return psutil.Process().pid, len(ray.get_gpu_ids())

    places = [run_task(place, allocation, output, with_gpu) for with_gpu in (False, True, True)]
    seen["given"] = [gpus for _, gpus in places]
    processes = [psutil.Process(pid) for pid, gpus in places if gpus and psutil.pid_exists(pid)]
    seen["lingering"] = len(psutil.wait_procs(processes, timeout=30)[1])
    # As two trials' workers would. Preparation that asked for a GPU would never start.
    held = ray.util.placement_group([{"GPU": 1}] * 2)
    assert held.wait(60)
    examples = prepare_on_ray(recipe, prepare_shards(recipe.dataset, output), output, allocation)
print(json.dumps(seen | {"examples": len(examples.ids)}))
"""


@pytest.fixture(scope="module")
def on_two_gpus(tmp_path_factory):
    """What was seen on a Ray that counts two GPUs, neither of which torch can use."""
    settings = json.dumps(SMALL_DEMO | {"validation.tuning_share": 0})
    command = [sys.executable, "-c", PREPARE, tmp_path_factory.mktemp("gpus"), settings]
    result = run(command, ROOT, RAY_OVERRIDE_RESOURCES=TWO_GPUS, CUDA_VISIBLE_DEVICES="98,99")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


@pytest.mark.slow
def test_gpus_that_torch_cannot_use_are_left_alone_or_refused(on_two_gpus):
    assert on_two_gpus["default"] == 0
    assert re.search(r"CUDA does not work on the node at .*: \w+", on_two_gpus["refusal"])
    assert on_two_gpus["avoided"]


@pytest.mark.slow
def test_the_process_of_a_gpu_task_ends_with_it(on_two_gpus):
    assert (on_two_gpus["given"], on_two_gpus["lingering"]) == ([0, 1, 1], 0)


@pytest.mark.slow
def test_preparation_takes_no_gpu_on_a_ray_that_declares_two(on_two_gpus):
    assert (on_two_gpus["allocation"], on_two_gpus["examples"]) == ([1, 2], 28)


CUDA_WORKS = """
def _try_gpus():
    return None, 80 * 2**30
"""
# The GPUs do not exist. So each worker notes where Ray put it, waits for all, and uses the CPU.
NOTE_THE_PLACE = """
def _take_gpu(share):
    import json, os, pathlib, urllib.request

    places = pathlib.Path(os.environ["PLACES"])
    token = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
    request = urllib.request.Request("http://127.0.0.1:8265/api/train/v2/runs/v1", headers=token)
    name = ray.train.get_context().get_experiment_name()
    (places / name).touch()
    while len(list(places.iterdir())) < 4:
        time.sleep(0.5)
    listed = [run["name"] for run in json.load(urllib.request.urlopen(request))["train_runs"]]
    share = ray.get_runtime_context().get_assigned_resources()["GPU"]
    (places / name).write_text(json.dumps([int(ray.get_gpu_ids()[0]), share, name in listed]))
    return torch.device("cpu")
"""
SCORE_ON_THE_CPU = """
def _on_device(work, allocation):
    return work("cpu")
"""
SIMULATED = {"distributed/resources.py": CUDA_WORKS, "jobs/lifecycle.py": SCORE_ON_THE_CPU}


@pytest.mark.long
def test_four_trials_share_two_gpus_at_once_and_the_dashboard_lists_them(tmp_path):
    code = changed_release(tmp_path / "code", SIMULATED | {"distributed/worker.py": NOTE_THE_PLACE})
    places = tmp_path / "places"
    places.mkdir()
    settings = SMALL_DEMO | {"train.epochs": 1, "search.trials": 4, "search.reruns.seeds": 0}
    _, progress = run_json(
        ["tune", "mccl-demo", *as_arguments(settings | {"search.max_concurrent": 4})],
        tmp_path,
        PYTHONPATH=str(code),
        PLACES=str(places),
        RAY_OVERRIDE_RESOURCES=TWO_GPUS,
        RAY_AUTH_TOKEN=secrets.token_hex(16),
    )
    assert "up to 4 at a time, each on 1 worker with 1 CPU and 0.5 GPU" in progress
    found = sorted(json.loads(path.read_text()) for path in places.iterdir())
    assert found == [[gpu, 0.5, True] for gpu in (0, 0, 1, 1)]


# Trial 0 needs a whole GPU, and trial 1 more than that.
RUN_OUT = """
def _take_gpu(share):
    assert share == ray.get_runtime_context().get_assigned_resources()["GPU"]
    if share < {"trial-000": 1, "trial-001": 2}[ray.train.get_context().get_experiment_name()]:
        raise torch.OutOfMemoryError(f"CUDA out of memory on {share:g} GPU")
    return torch.device("cpu")
"""


@pytest.mark.long
def test_a_trial_that_runs_out_on_a_shared_gpu_is_tried_on_a_whole_one(tmp_path):
    code = changed_release(tmp_path / "code", SIMULATED | {"distributed/worker.py": RUN_OUT})
    settings = SMALL_DEMO | {"train.epochs": 1, "search.trials": 2, "search.max_concurrent": 2}
    result, progress = run_json(
        ["tune", "framewise-demo", *as_arguments(settings)],
        tmp_path,
        PYTHONPATH=str(code),
        RAY_OVERRIDE_RESOURCES='{"CPU": 2, "GPU": 1}',
    )
    assert "up to 2 at a time, each on 1 worker with 1 CPU and 0.5 GPU" in progress
    assert "trial 0: restarting after epoch 0: it ran out of memory on a shared GPU" in progress
    assert [trial["status"] for trial in result["searches"][0]["trials"]] == ["finished", "failed"]
    assert re.search("trial 1: failed: out of memory.* on 1 GPU", progress)
