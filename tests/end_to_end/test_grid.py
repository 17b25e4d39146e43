"""A grid on two workers, of whose rows one diverges and one runs out of memory."""

import csv
import json
from pathlib import Path

import pytest

from tests.end_to_end.commands import as_arguments, mlflow_client, run_json
from tests.local import SMALL_DEMO

ROWS = {
    "Diverges": {"train.lr": 1e30},
    "Too large": {"model.feedforward": 2**40},
    "Plain": {},
    "lr = 0.001, plain": {"train.lr": 1e-3},
}


@pytest.mark.long
def test_each_fault_fails_its_row_alone(tmp_path):
    space = {"recipe": "mccl-demo", "rows": ROWS, "baseline": "Plain", "reruns": {"seeds": 1}}
    (tmp_path / "grid.yaml").write_text(json.dumps(space))
    settings = as_arguments({**SMALL_DEMO, "train.epochs": 2, "resources.workers": 2})
    result, progress = run_json(["tune", "grid.yaml", *settings], tmp_path)
    (summary,) = result["searches"]
    assert [t["status"] for t in summary["trials"]] == ["failed", "failed", "finished", "finished"]
    assert "Diverges: failed: the loss became nan in epoch 1" in progress
    assert "Too large: failed: out of memory" in progress
    assert "restarting" not in progress
    assert summary["best_trial"] in (2, 3)
    failed = mlflow_client(tmp_path / "runs").get_run(summary["trials"][0]["run_id"])
    assert failed.info.status == "FAILED"
    assert failed.info.run_name == f"{summary['name']} / mccl / Diverges"
    assert "try a lower train.lr" in failed.data.tags["error"]

    folder = Path(summary["folder"])
    rows = list(csv.DictReader((folder / "table.csv").read_text().splitlines()))
    assert [(row["row"], row["seeds"]) for row in rows] == list(zip(ROWS, "0022", strict=True))
    assert float(rows[3]["f1_sd"]) > 0
    assert [len(row["predictions"]) for row in summary["table"]] == [0, 0, 2, 2]
    assert float(rows[3]["f1_low"]) < float(rows[3]["f1_difference"]) < float(rows[3]["f1_high"])
    assert "{Too large}" in (folder / "table.tex").read_text()
    assert "| Too large |" in (folder / "table.md").read_text()
