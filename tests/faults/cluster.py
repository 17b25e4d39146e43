"""Two Ray nodes on hosts of their own, with MLflow on PostgreSQL and an S3 store on a third."""

import json
import os
import secrets
import sys

from tests.end_to_end import commands
from tests.end_to_end.commands import BIN, DENSECUE, ROOT
from tests.hosts import SERVICES_ADDRESS, kill_tree, wait_for
from tests.servers import BUCKET, start_mlflow, start_postgres, start_s3

OUTPUT = f"s3://{BUCKET}/runs"

_HELD = """
import json, ray
ray.init(logging_level="FATAL")
groups = ray.util.placement_group_table().values()
print(json.dumps([group["state"] for group in groups if group["state"] != "REMOVED"]))
"""


class Cluster:
    def __init__(self, network):
        self.network = network
        self.s3 = start_s3(network)
        self.database = start_postgres(network)
        self.start_mlflow()
        self.environment = {
            **self.s3,
            "MLFLOW_TRACKING_URI": f"http://me:{secrets.token_hex(8)}@{SERVICES_ADDRESS}:5000",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",
            # As docs/cluster.md advises for nodes with few CPUs.
            "RAY_idle_worker_killing_time_threshold_ms": "600000",
            # At Ray's low priority, its workers would starve beside another test.
            "RAY_worker_niceness": "0",
            # The hosts have no names, which is where Gloo looks first.
            "GLOO_SOCKET_IFNAME": "eth0",
            "PYTHONPATH": str(ROOT),
            # Nothing that a node writes is seen by another.
            **dict.fromkeys(("HOME", "TMPDIR", "XDG_CACHE_HOME"), str(network.local)),
        }
        self.head_address, self.head_host, self.head = self._start_node("--head", "--port=6379")
        self.add_node()

    def start_mlflow(self):
        self.mlflow = start_mlflow(self.network, self.database, f"s3://{BUCKET}/mlflow", self.s3)

    def _start_node(self, *options):
        address, host = self.network.add_host()
        # Without this file in its home, a head asks the cloud metadata addresses who hosts it.
        script = 'echo {} >"$HOME/ray_bootstrap_config.yaml" && exec "$@"'
        command = [BIN / "ray", "start", "--block", f"--node-ip-address={address}", *options]
        command += ["--num-cpus=1", "--object-store-memory=200000000", "--disable-usage-stats"]
        process = self.network.start(
            [*host, "sh", "-c", script, "node", *command],
            f"{address}.log",
            env={**os.environ, **self.environment},
        )
        log = self.network.folder / f"{address}.log"
        wait_for(lambda: "Ray runtime started" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        return address, host, process

    def add_node(self):
        self.node_address, _, self.node = self._start_node(f"--address={self.head_address}:6379")

    def kill_node(self):
        kill_tree(self.node)

    def start(self, command):
        environment = {**self.environment, "RAY_ADDRESS": f"{self.head_address}:6379"}
        process = commands.start(command, self.network.folder, self.head_host, **environment)
        self.network.processes.append(process)
        return process

    def densecue(self, *arguments):
        return self.start([*DENSECUE, *arguments, "--json"])

    def placement_groups(self):
        result = commands.finish(self.start([sys.executable, "-c", _HELD]))
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout.splitlines()[-1])
