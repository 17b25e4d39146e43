"""The demo search as a job on a real Ray head."""

import json
import os
import secrets

import pytest

from tests.end_to_end.commands import BIN, ROOT, as_arguments, mlflow_client, run, without_network

pytestmark = pytest.mark.slow

# One script, so that the head and its clients share one network namespace.
SCRIPT = """
set -euo pipefail
ray start --head --block --node-ip-address=127.0.0.1 --num-cpus=2 --port=0 \
  --object-store-memory=500000000 --disable-usage-stats >"$HOME/head.log" 2>&1 &
head=$!
trap 'kill $head; wait $head || true' EXIT
export RAY_API_SERVER_ADDRESS=http://127.0.0.1:8265
for _ in $(seq 120); do
  grep -q "Ray runtime started" "$HOME/head.log" && break
  sleep 0.5
done
ray job submit -- python -m platform.tune "$@" --name plain --output "$HOME/densecue/runs"
ray job submit --working-dir . -- python -m platform.tune "$@" --name shipped
"""


def submit_twice(home, arguments):
    if not without_network():
        pytest.skip("needs a network namespace: `ray start` reports to Ray's makers regardless")
    # Without this file in its home, the head asks the cloud metadata addresses who hosts it.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    result = run(
        ["bash", "-c", SCRIPT, "submit", *arguments],
        ROOT,
        HOME=str(home),
        PATH=f"{BIN}:{os.environ['PATH']}",
        RAY_AUTH_TOKEN=secrets.token_hex(16),
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_idle_worker_killing_time_threshold_ms="600000",
        RAY_worker_niceness="0",
        RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:1/",
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout, home / "densecue/runs"


SHORT = {"search.trials": 1, "train.epochs": 1, "dataset.generator.train_videos": 16}


@pytest.mark.parametrize(
    ("arguments", "suffixes"),
    [
        (["sali4vid-demo", *as_arguments(SHORT)], {"sali4vid": ""}),
        pytest.param(
            [], {"mccl": "-mccl-demo", "sali4vid": "-sali4vid-demo"}, marks=pytest.mark.long
        ),
    ],
    ids=["shortened", "whole"],
)
def test_the_demo_search_runs_as_a_job_with_and_without_a_working_dir(
    tmp_path, arguments, suffixes
):
    log, output = submit_twice(tmp_path, arguments)
    assert log.count("trial  chosen by") == 2 * len(suffixes)
    # Ray deletes the shipped working directory, so the second job's default output must move.
    assert f"so the output goes to {output}" in log
    for family, suffix in suffixes.items():
        first, second = (
            json.loads((output / f"{job}{suffix}/summary.json").read_text())["model"]
            for job in ("plain", "shipped")
        )
        assert (first["uri"], first["is_champion"]) == (f"models:/{family}-demo/1", True)
        assert second["uri"] == f"models:/{family}-demo/2"
        assert second["reason"] in log
        assert "of version 1" in second["reason"]

    client = mlflow_client(output)
    runs = client.search_runs([client.get_experiment_by_name("demo (synthetic)").experiment_id])
    assert {run.data.tags["family"] for run in runs} == set(suffixes)
    # Stage 1 was trained once, for every trial of both searches.
    assert sum(run.info.run_name.endswith("stage 1") for run in runs) == 1
    assert "reusing stage 1" in log
