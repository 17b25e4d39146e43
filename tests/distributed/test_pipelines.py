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
from densecue.distributed.pipelines import stream
from densecue.training.examples import Examples

examples = Examples(Path(sys.argv[1]))
rows = np.random.default_rng(0).integers(len(examples.ids), size=50).tolist()
with ray_session():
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
