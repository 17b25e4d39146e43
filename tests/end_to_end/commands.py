"""Run real commands, with real Ray and MLflow, where they cannot reach a network."""

import json
import os
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
DENSECUE = [sys.executable, "-m", "densecue"]


@cache
def without_network():
    """A command prefix that leaves only loopback, or nothing if this system has no such thing."""
    for flags in ("-n", "-rn"):
        prefix = ["unshare", flags, "bash", "-c", 'ip link set lo up && exec "$@"', "offline"]
        try:
            if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
                return prefix
        except FileNotFoundError:
            break
    return []


def start(command, cwd, **environment):
    # The product must turn telemetry off by itself, so the tests' own settings are withheld.
    withheld = ("MLFLOW_", "RAY_", "GOMP_", "OMP_")
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(withheld)}
    return subprocess.Popen(
        [*without_network(), *map(str, command)],
        cwd=cwd,
        env={**inherited, "HF_HUB_OFFLINE": "1", **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process, timeout=900):
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    finally:
        if process.poll() is None:
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
            os.killpg(process.pid, signal.SIGKILL)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run(command, cwd, **environment):
    return finish(start(command, cwd, **environment))


def run_json(arguments, cwd, **environment):
    """What `densecue ARGUMENTS --json` prints, and its progress."""
    result = run([*DENSECUE, *arguments, "--json"], cwd, **environment)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout), result.stderr


def mlflow_client(output):
    from mlflow import MlflowClient

    return MlflowClient(*[f"sqlite:///{output}/mlflow.db"] * 2)


def as_arguments(settings):
    return [f"{key}={json.dumps(value)}" for key, value in settings.items()]
