"""The command line as a user starts it, up to the point where Ray would."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HEAVY = {"torch", "ray", "mlflow", "transformers", "faiss"}


def python(*arguments, cwd=ROOT, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=120,
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["tune", "train.epoch=3"], "unknown setting train.epoch"),
        (["tune", "mccl-demo", "loss.mil_weight=-1"], "loss.mil_weight=-1"),
        (["tune", "mccl-yucook2"], "Did you mean mccl-youcook2?"),
        (["tune", "mccl-youcook2"], "youcook2.eecs.umich.edu"),
        (["train", "mccl-demo", "epochs"], "expected dotted.key=value"),
        (["train", "mccl-demo", "prepare.retrieval.store.captions=no.txt"], "no.txt"),
        (["train", "mccl-demo", "validation.objective=soda_c"], "Java"),
        (["train", "mccl-demo", "--name", "cache"], "--name cache"),
        (["train", "mccl-demo", "init_from=released.pth"], "released.pth"),
        (["tune", "--output", "gs://bucket"], "a job cannot write to gs://bucket"),
        (["ui"], "there is no mlflow.db"),
    ],
)
def test_wrong_input_fails_with_one_message_before_anything_heavy_loads(tmp_path, arguments, cause):
    command = ["-X", "importtime", "-m", "densecue", *arguments]
    result = python(*command, cwd=tmp_path, PATH="", JAVA_HOME="")
    imported = set(re.findall(r"^import time:.*\| +(\w+)", result.stderr, re.MULTILINE))
    assert "densecue" in imported
    assert imported & HEAVY == set()
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    "job", ["prepare", "train", "tune", "evaluate", "score", "caption", "report"]
)
def test_platform_jobs_are_the_commands(job):
    result = python("-m", f"platform.{job}", "--help")
    assert result.returncode == 0
    assert result.stdout == python("-m", "densecue", job, "--help").stdout


def test_the_platform_folder_hands_back_the_standard_module():
    code = (
        "import platform, uuid, platform.tune; print(platform.python_version(), platform.__file__)"
    )
    version, file = python("-c", code).stdout.split(maxsplit=1)
    assert version == sys.version.split()[0]
    assert Path(file.strip()).parent == Path(os.__file__).parent


def test_checking_settings_imports_nothing_heavy():
    code = (
        "import sys, densecue.cli, densecue.jobs.tune_job, densecue.jobs.checks as p;"
        "from densecue.families import NAMES, load_recipe;"
        "[p.check_recipe(load_recipe(f'{name}-demo')) for name in NAMES];"
        f"print(sorted({HEAVY} & set(sys.modules)))"
    )
    assert python("-c", code).stdout.strip() == "[]"


@pytest.mark.slow
def test_no_import_changes_the_environment():
    # The libraries come first: what they set is their own affair.
    code = (
        "import os, pkgutil, importlib, mlflow, ray.data, ray.train, ray.tune, torch, transformers;"
        "import densecue; before = dict(os.environ);"
        "names = [m.name for m in pkgutil.walk_packages(densecue.__path__, 'densecue.')];"
        "[importlib.import_module(name) for name in names if '__main__' not in name];"
        "new = {name for name, _ in os.environ.items() - before.items()};"
        "print(len(names), [n for n in new if n.startswith(('RAY', 'MLFLOW', 'TUNE'))])"
    )
    unset = [n for n in os.environ if n.startswith(("RAY_", "MLFLOW_")) and "TELEMETRY" not in n]
    clear = f"import os; [os.environ.pop(name) for name in {unset}];"
    modules = len(list(ROOT.glob("densecue/**/*.py"))) - 1  # All but the package itself.
    assert python("-c", clear + code).stdout.strip() == f"{modules} []"
