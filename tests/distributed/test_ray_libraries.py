"""Ray Data, Train and Tune as we use them, each time on a real Ray in a process of its own."""

import json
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
from densecue.training.order import epoch_rows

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
    from densecue.distributed.rendezvous import torch_config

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


PREPARE = """
import json, sys
from pathlib import Path
from densecue.distributed.cluster import ray_session
from densecue.data.prepare import locate, prepare_shards
from densecue.families import load_recipe

output, recipe = Path(sys.argv[1]), load_recipe("mccl-demo", json.loads(sys.argv[2]))
recipe = recipe.model_copy(update={"dataset": locate(recipe.dataset, output)})
with ray_session():
    import ray
    from densecue.distributed.preprocessing import prepare_on_ray
    from densecue.distributed.resources import allocate, live_nodes
    from densecue.distributed.tasks import run_task

    allocation = allocate(recipe.resources, live_nodes())
    given = run_task(ray.get_gpu_ids, allocation, output, with_gpu=True)
    # As two trials' workers would. Preparation that asked for a GPU would never start.
    held = ray.util.placement_group([{"GPU": 1}] * 2)
    assert held.wait(60)
    examples = prepare_on_ray(recipe, prepare_shards(recipe.dataset, output), output, allocation)
print(json.dumps([allocation.gpus, allocation.concurrent_runs, len(given), len(examples.ids)]))
"""


@pytest.mark.slow
def test_preparation_takes_no_gpu_on_a_ray_that_declares_two(tmp_path):
    settings = json.dumps(SMALL_DEMO | {"validation.tuning_share": 0})
    result = run(
        [sys.executable, "-c", PREPARE, tmp_path, settings], ROOT, RAY_OVERRIDE_RESOURCES=TWO_GPUS
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout.splitlines()[-1]) == [1, 2, 1, 28]


# The GPUs do not exist. So each worker notes where Ray put it, waits for all, and uses the CPU.
NOTE_THE_PLACE = """
def _note_the_place():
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

ray.train.torch.get_device = _note_the_place
"""
SCORE_ON_THE_CPU = """
_score_on = _score

def _score(bundles, shards, threads, device):
    return _score_on(bundles, shards, threads, "cpu")
"""


@pytest.mark.long
def test_four_trials_share_two_gpus_at_once_and_the_dashboard_lists_them(tmp_path):
    code = changed_release(
        tmp_path / "code",
        {"distributed/worker.py": NOTE_THE_PLACE, "jobs/reporting.py": SCORE_ON_THE_CPU},
    )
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
