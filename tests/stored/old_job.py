"""The first sample's MCCL search, as its release would have left it in an output folder."""

import json
import shutil
from pathlib import Path

from densecue.runs.identity import default_name

SAMPLE = Path(__file__).parent / "sample-1/mccl"


def store_old_job(output, changes=None):
    """Its folder, which has the default name. `changes` go into its identity."""
    state = json.loads((SAMPLE / "state.json").read_text())
    state["identity"] |= changes or {}
    folder = shutil.copytree(SAMPLE, output / default_name("mccl-demo", state["identity"]))
    (folder / "state.json").write_text(json.dumps(state).replace("/data/runs", str(output)))
    return folder
