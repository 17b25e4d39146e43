"""What the platform's benchmarks share: real commands, and a data set of YouCook2's shape."""

import json
import subprocess
import sys
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np


def as_arguments(settings: dict[str, Any]) -> list[str]:
    return [f"{key}={json.dumps(value)}" for key, value in settings.items()]


def run_job(command: list[str], settings: dict[str, Any], output: Path) -> list[dict[str, Any]]:
    """Run `densecue COMMAND`, and give the runs in its stored state."""
    line = [*command, *as_arguments(settings), "--output", str(output), "--json"]
    result = subprocess.run([sys.executable, "-m", "densecue", *line], capture_output=True)
    if result.returncode:
        sys.exit(result.stderr.decode())
    summary = json.loads(result.stdout)
    folder = Path(summary.get("searches", [summary])[0]["folder"])
    return list(json.loads((folder / "state.json").read_text())["entries"].values())


def on_device(device: str) -> dict[str, Any]:
    return {"resources.gpus_per_worker": int(device == "cuda")}


def write_dataset(annotations: Path, videos: int, folder: Path) -> dict[str, Any]:
    """YouCook2's training annotations, repeated as needed, with synthetic features at 1 a second.

    Returns the settings with which `mccl-youcook2` takes it and needs no text encoder.
    """
    real = json.loads((annotations / "train.json").read_text()).values()
    entries = {f"video{row}": entry for row, entry in enumerate(islice(cycle(real), videos + 4))}
    noise = np.random.default_rng(0).standard_normal((4000, 768), np.float32).astype(np.float16)
    (folder / "features").mkdir(parents=True)
    for row, (video_id, entry) in enumerate(entries.items()):
        np.save(folder / "features" / video_id, noise[row % 2000 :][: round(entry["duration"])])
    ids = list(entries)
    for split, chosen in (("train", ids[:videos]), ("val", ids[videos:])):
        (folder / f"{split}.json").write_text(json.dumps({id_: entries[id_] for id_ in chosen}))
    return {
        "dataset.root": str(folder),
        "dataset.synthetic": True,
        "dataset.features.path": "features",
        "prepare.retrieval.enabled": False,
        "loss.matching": "location",
        "validation.metrics": ["cider"],
    }
