"""The Python functions, which run the commands in a process of their own."""

import logging
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import densecue
from densecue.api import _plain, call
from tests.end_to_end.commands import ROOT, run
from tests.local import SMALL_DEMO


def test_settings_arrive_as_they_were_given():
    settings = {"a": 1e-5, "b": "007", "c": None, "d": "x: y #é😀", "e": {"f": [1, True]}}
    given = settings | {"g": Path("/a b"), "h": np.float32(0.5)}
    assert call(dict, _plain(given)) == settings | {"g": "/a b", "h": 0.5}


def test_a_call_logs_through_the_callers_logging_and_changes_nothing(tmp_path, caplog, capfd):
    before = dict(os.environ), list(logging.getLogger("densecue").handlers)
    with caplog.at_level(logging.INFO):
        data = densecue.prepare("demo", SMALL_DEMO, output=tmp_path)
    assert data.summary["splits"]["train"]["videos"] == 21
    assert caplog.messages == ["Checking demo (synthetic) and writing its shards"]
    assert tuple(capfd.readouterr()) == ("", "")
    assert (dict(os.environ), logging.getLogger("densecue").handlers) == before


def test_wrong_input_raises_the_commands_message(tmp_path):
    with pytest.raises(densecue.InputError, match=r"Did you mean train\.lr"):
        densecue.train("mccl-demo", {"train.learning_rate": 1}, output=tmp_path)
    with pytest.raises(densecue.InputError, match="there is no protocol best"):
        densecue.evaluate("any", protocol="best", output=tmp_path)


def test_a_job_that_dies_is_an_error(tmp_path):
    with pytest.raises(densecue.DensecueError, match="ended with the code 3"):
        call(os._exit, 3)


def test_importing_the_package_loads_no_heavy_library(tmp_path):
    code = "import sys, densecue; densecue.train, densecue.load; print(*sys.modules)"
    loaded = run([sys.executable, "-c", code], tmp_path).stdout.split()
    assert "densecue.api" in loaded
    assert not {"torch", "ray", "mlflow", "pandas"} & set(loaded)


# The caller has a Ray of its own, which the jobs must use and leave running.
BEFORE = """
import logging, os, signal
from densecue.distributed.cluster import ray_session

def surroundings():
    root = logging.getLogger()
    return root.level, list(root.handlers), signal.getsignal(signal.SIGTERM), os.getcwd()

session = ray_session(verbose=True)
session.__enter__()
import ray
kept, before = ray.put("kept"), surroundings()
"""
AFTER = """
assert ray.get(kept) == "kept" and surroundings() == before
from ray.util.state import list_jobs
assert len(list_jobs(address=ray.get_runtime_context().gcs_address)) == 3
session.__exit__(None, None, None)

assert result.model_uri == "models:/framewise-demo/1"
assert result.scores["cider"] > 5 * evaluation.summary["baselines"]["blind"]["cider"]
assert abs(evaluation.by_video["cider"].mean() - result.scores["cider"]) < 0.01
assert list(search.trials["status"]) == ["finished"] * 2 and "train.lr" in search.trials
assert len(events) == 2 and all(events)
"""


@pytest.mark.long
def test_the_tutorials_python_runs(tmp_path):
    tutorial = (ROOT / "docs/tutorial.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", tutorial, re.DOTALL)
    (tmp_path / "script.py").write_text("\n".join([BEFORE, *blocks, AFTER]))
    result = run([sys.executable, "script.py"], tmp_path)
    assert result.returncode == 0, result.stderr
    print(result.stdout)
