"""Two Ray nodes on one machine, each with one CPU and a loopback address of its own."""

import json
import os
import secrets
import sys

import pytest

from tests.end_to_end.commands import BIN, as_arguments, mlflow_client, run, without_network
from tests.local import SMALL_DEMO, make_job, train

SETTINGS = {**SMALL_DEMO, "train.epochs": 2, "train.batch_size": 5}

# The second node has a file system of its own at ./private.
SCRIPT = """
set -euo pipefail
python=$1; shift
node="--block --num-cpus=1 --object-store-memory=200000000 --disable-usage-stats"
started() { for _ in $(seq 240); do grep -q "Ray runtime started" $1 && return; sleep 0.5; done; }
mkdir private
ray start $node --head --port=6379 --node-ip-address=127.0.0.2 \
  --include-dashboard=false >head 2>&1 &
head=$!
trap 'kill $head ${other:-}; wait || true' EXIT
started head
unshare --mount bash -c 'mount -t tmpfs none private && exec "$@"' node \
  ray start $node --address=127.0.0.2:6379 --node-ip-address=127.0.0.3 >other 2>&1 &
other=$!
started other
export RAY_ADDRESS=127.0.0.2:6379
"$python" -m densecue train mccl-demo "$@" --output private/runs 2>refusal ||
  echo "exit $?" >>refusal
"$python" -m densecue train mccl-demo "$@" --json
"""


@pytest.mark.long
def test_a_run_spans_two_nodes_once_they_share_the_output(tmp_path, shared_output):
    if not without_network():
        pytest.skip("needs network and mount namespaces")
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}\n")
    result = run(
        [
            "bash",
            "-c",
            SCRIPT,
            "nodes",
            sys.executable,
            *as_arguments(SETTINGS),
            "resources.workers=2",
        ],
        tmp_path,
        HOME=str(tmp_path),
        PATH=f"{BIN}:{os.environ['PATH']}",
        RAY_AUTH_TOKEN=secrets.token_hex(16),
        RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:1/",
        GLOO_SOCKET_IFNAME="lo",
    )
    assert result.returncode == 0, result.stderr
    refusal = (tmp_path / "refusal").read_text()
    assert "the nodes at 127.0.0.3 do not share the folder" in refusal
    assert refusal.endswith("exit 2\n")

    run_id = json.loads(result.stdout)["run_id"]
    loss = mlflow_client(tmp_path / "runs").get_run(run_id).data.metrics["loss/total"]
    reports, _ = train(make_job("mccl-demo", shared_output, SETTINGS, "beside-two-nodes"))
    assert loss == pytest.approx(reports[-1].losses["total"], rel=2e-3)
