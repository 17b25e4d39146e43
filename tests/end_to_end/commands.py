"""Run real commands, with real Ray and MLflow, where they cannot reach a network."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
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


def start(command, cwd, host=None, **environment):
    """`host` is the prefix that runs a command on one of a test's own hosts."""
    # The product must turn telemetry off by itself, so the tests' own settings are withheld.
    withheld = ("MLFLOW_", "RAY_", "GOMP_", "OMP_")
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(withheld)}
    return subprocess.Popen(
        [*(host or without_network()), *map(str, command)],
        cwd=cwd,
        env={**inherited, "HF_HUB_OFFLINE": "1", **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process, timeout=1800):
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


def changed_release(folder, additions):
    """A source tree for PYTHONPATH, with code added to the ends of some of the package's files."""
    for name in ("densecue", "trainers", "tune_spaces", "datasets"):
        shutil.copytree(ROOT / name, folder / name)
    for name, code in additions.items():
        with (folder / "densecue" / name).open("a") as file:
            file.write(code)
    return folder


def mlflow_client(output):
    from mlflow import MlflowClient

    return MlflowClient(*[f"sqlite:///{output}/mlflow.db"] * 2)


def as_arguments(settings):
    return [f"{key}={json.dumps(value)}" for key, value in settings.items()]


def read_until(process, text):
    """The progress up to and with the first line that has `text`."""
    lines = []
    # Unbuffered, so that `finish` still gets all that follows.
    with open(process.stderr.fileno(), "rb", buffering=0, closefd=False) as stream:
        for line in stream:
            lines.append(line.decode())
            if text in lines[-1]:
                return "".join(lines)
    raise AssertionError(f"no line had {text!r}:\n{''.join(lines)}")


def train_workers(process):
    """Those of Ray Train, among the descendants of a process that the test started."""
    found = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            if "".join(child.cmdline()).startswith("ray::RayTrainWorker"):
                found.append(child)
    return found


def still_alive(processes, seconds=60):
    _, alive = psutil.wait_procs(processes, timeout=seconds)
    return [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]
