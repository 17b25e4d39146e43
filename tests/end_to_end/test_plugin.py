"""The example package, installed by pip outside the checkout: a search, a kill, and a server."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.end_to_end.commands import (
    BIN,
    DENSECUE,
    ROOT,
    finish,
    read_until,
    run,
    run_json,
    start,
    still_alive,
)


@pytest.mark.long
def test_an_added_family_is_searched_killed_resumed_registered_and_served(tmp_path):
    source = shutil.copytree(ROOT / "examples/densecue-windows", tmp_path / "source")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps"]
    subprocess.run([*pip, "--target", tmp_path / "site", source], check=True)
    shutil.rmtree(source)
    installed = {"PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), str(ROOT)])}
    command = ["tune", "windows-demo", "train.epochs=12", "search.max_concurrent=1", "--name", "w"]

    driver = start([*DENSECUE, *command], tmp_path, **installed)
    try:
        read_until(driver, "trial 0: epoch 2/")
        family = psutil.Process(driver.pid).children(recursive=True)
    finally:
        driver.kill()
    for process in still_alive(family, seconds=5):
        process.kill()
    finish(driver)
    assert run_json(["status", "w"], tmp_path)[0]["status"] == "interrupted"

    result, progress = run_json(command, tmp_path, **installed)
    (summary,) = result["searches"]
    assert "trial 0: going on after epoch" in progress
    assert "trial 0: epoch 1/" not in progress
    assert summary["model"]["uri"] == "models:/windows-demo/1"
    assert "count" in summary["reporting"]["scores"]
    (requirements,) = (tmp_path / "runs/artifacts").rglob("requirements.txt")
    assert "densecue-windows==0.1.0" in requirements.read_text()

    request = {"inputs": [{"features": [[0.1] * 64] * 8, "duration": 24}]}
    (tmp_path / "requests.json").write_text(json.dumps([request]))
    serve = [BIN / "mlflow", "models", "serve", "--env-manager", "local"]
    ask = [sys.executable, Path(ROOT, "tests/video/ask_server.py"), "requests.json", *serve]
    served = run(
        [*ask, "-m", "models:/windows-demo@champion"],
        tmp_path,
        MLFLOW_TRACKING_URI="sqlite:///runs/mlflow.db",
        MLFLOW_DISABLE_TELEMETRY="true",
        **installed,
    )
    assert served.returncode == 0, served.stderr
    ((status, answer),) = json.loads(served.stdout)
    assert status == 200, answer
    (events,) = answer["predictions"]
    assert len(events) == summary["trials"][summary["best_trial"]]["settings"]["prepare.windows"]
    assert events[-1]["timestamp"][1] == pytest.approx(24)
