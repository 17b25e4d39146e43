"""One search on real Ray meets a bug, and is then continued in a copy whose caches are damaged."""

import json
import os
import shutil
import signal
import sys
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest

from densecue.files import fingerprint_path
from tests.end_to_end.commands import (
    DENSECUE,
    as_arguments,
    changed_release,
    finish,
    mlflow_client,
    run,
    run_json,
    start,
    still_alive,
)
from tests.hosts import wait_for
from tests.stored.write_sample import settings_of

pytestmark = pytest.mark.slow

SETTINGS = {"train.epochs": 1, "search.max_concurrent": 1, "search.reruns.seeds": 0}
COMMAND = ["tune", "mccl-demo", *as_arguments(settings_of("mccl") | SETTINGS), "--name", "search"]


# The workers raise as soon as they begin a job.
BUG = {"training/loop.py": "Loop.__init__ = lambda *arguments: [][0]\n"}
FILL_THE_DISK = """
def _fill_the_disk(self):
    self.folder.mkdir(exist_ok=True)
    (self.folder / "filler").write_bytes(bytes(2**25))

Snapshot.save = _fill_the_disk
"""


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bug")
    code = changed_release(tmp_path_factory.mktemp("code"), BUG)
    result = run([*DENSECUE, *COMMAND, "search.trials=40"], folder, PYTHONPATH=str(code))
    return SimpleNamespace(output=folder / "runs", **vars(result))


def test_a_bug_costs_three_worker_starts(stopped):
    assert stopped.returncode == 1, stopped.stderr
    assert "3 trials in a row failed alike" in stopped.stderr
    assert stopped.stderr.count("failed: a worker failed with IndexError") == 3
    assert "restarting" not in stopped.stderr
    entries = json.loads((stopped.output / "search/state.json").read_text())["entries"]
    statuses = [entry["status"] for entry in entries.values()]
    assert (statuses[0], statuses.count("failed")) == ("interrupted", 3)
    assert mlflow_client(stopped.output).search_model_versions() == []


def test_a_damaged_copy_retries_the_failed_trials_and_leaves_the_original(stopped, tmp_path):
    before, copy = (
        fingerprint_path(stopped.output),
        shutil.copytree(stopped.output, tmp_path / "runs"),
    )
    for examples in copy.glob("cache/arrays/*/arrays.parquet"):
        examples.write_bytes(examples.read_bytes()[:-100])
    result, progress = run_json([*COMMAND, "search.trials=3", "--retry-failed"], tmp_path)
    (summary,) = result["searches"]
    assert [trial["status"] for trial in summary["trials"]] == ["finished"] * 3
    assert "trial 0: preparing examples" in progress
    assert fingerprint_path(stopped.output) == before
    client = mlflow_client(copy)
    champion = client.get_model_version_by_alias("mccl-demo", "champion")
    assert champion.run_id == summary["trials"][summary["best_trial"]]["run_id"]
    assert "error" not in client.get_run(champion.run_id).data.tags


def test_a_disk_that_fills_during_a_search_is_named_once(tmp_path):
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=24m none "$0" && exec "$@"']
    (disk := tmp_path / "disk").mkdir()
    if run([*mounted, disk, "true"], tmp_path).returncode:
        pytest.skip("needs a mount namespace")
    code = changed_release(tmp_path / "code", {"training/loop.py": FILL_THE_DISK})
    command = [*mounted, disk, *DENSECUE, *COMMAND, "--output", disk]
    result = run(command, tmp_path, PYTHONPATH=str(code))
    assert result.returncode == 1, result.stderr
    assert (result.stderr.count("is full"), result.stderr.count("Traceback")) == (1, 0), (
        result.stderr
    )


def in_session_of(process):
    found = []
    for other in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if os.getsid(other.pid) == process.pid:
                found.append((other, " ".join(other.cmdline())))
    return found


def test_ctrl_c_while_ray_starts_leaves_no_process(tmp_path):
    # A test run in the background ignores Ctrl-C, and would hand that down.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    command = start([*DENSECUE, *COMMAND], tmp_path)
    signal.signal(signal.SIGINT, before)
    try:
        agent = f"{sys.executable} -u "
        wait_for(
            lambda: any(c.startswith(agent) and "agent" in c for _, c in in_session_of(command))
        )
        os.killpg(command.pid, signal.SIGINT)
        command.wait(240)
        left = still_alive([process for process, _ in in_session_of(command)], seconds=2)
    finally:
        for process, _ in in_session_of(command):
            with suppress(psutil.Error):
                process.kill()
    result = finish(command)
    assert (result.returncode, left) == (130, []), result.stderr
