"""Ray Data's stream, on a real Ray in a process of its own."""

import json
import sys

import pytest

from tests.end_to_end.commands import ROOT, run
from tests.local import SMALL_DEMO, make_job

STREAM = """
import json, sys, time
from pathlib import Path
import numpy as np
from densecue.distributed.cluster import ray_session
from densecue.training.examples import Examples

examples = Examples(Path(sys.argv[1]))
rows = np.random.default_rng(0).integers(len(examples.ids), size=50).tolist()
with ray_session():
    from densecue.distributed.pipelines import stream

    found = stream(examples, rows, window_bytes=int(20.5 * examples.mean_bytes))
    streamed = [next(found)]
    # While the loop is busy with a window, and the next has been read, reading must rest.
    shares = []
    while len(shares) < 30 and min(shares, default=1) > 0.3:
        before = time.process_time()
        time.sleep(1)
        shares.append(time.process_time() - before)
    streamed += found
same = [
    ours.keys() == theirs.keys() and all(np.array_equal(ours[key], theirs[key]) for key in ours)
    for ours, theirs in zip(streamed, examples.read(rows), strict=True)
]
print(json.dumps({"same": same, "idle_cpu": min(shares)}))
"""


@pytest.mark.slow
def test_the_stream_gives_the_rows_in_order_and_rests_while_it_waits(shared_output):
    job = make_job("mccl-demo", shared_output, SMALL_DEMO)
    result = run([sys.executable, "-c", STREAM, job.examples], ROOT)
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout.splitlines()[-1])
    assert found["same"] == [True] * 50
    assert found["idle_cpu"] <= 0.3


ON_TWO_GPUS = """
import json, sys
from functools import partial
from pathlib import Path
from densecue.distributed.cluster import ray_session
from densecue.training.preparation import prepare_examples
from densecue.data.prepare import locate, prepare_shards
from densecue.families import load_recipe

output, recipe = Path(sys.argv[1]), load_recipe("mccl-demo", json.loads(sys.argv[2]))
recipe = recipe.model_copy(update={"dataset": locate(recipe.dataset, output)})
with ray_session():
    import ray
    from densecue.distributed import pipelines
    from densecue.distributed.resources import allocate, live_nodes

    allocation = allocate(recipe.resources, live_nodes())
    execute = partial(pipelines.execute, allocation, output)
    given = execute([ray.get_gpu_ids], with_gpu=True)
    # As two trials' workers would. Preparation that asked for a GPU would never start.
    held = ray.util.placement_group([{"GPU": 1}] * 2)
    assert held.wait(60)
    examples = prepare_examples(recipe, prepare_shards(recipe.dataset, output), output, execute)
print(json.dumps([allocation.gpus, allocation.concurrent_runs, len(given[0]), len(examples.ids)]))
"""


@pytest.mark.slow
def test_preparation_takes_no_gpu_on_a_ray_that_declares_two(tmp_path):
    settings = json.dumps(SMALL_DEMO | {"validation.tuning_share": 0})
    command = [sys.executable, "-c", ON_TWO_GPUS, tmp_path, settings]
    result = run(command, ROOT, RAY_OVERRIDE_RESOURCES='{"CPU": 2, "GPU": 2}')
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout.splitlines()[-1]) == [1, 2, 1, 28]
