"""A sample's search, as its release would have left it in an output folder."""

import json
import shutil
from pathlib import Path

from densecue.runs.identity import default_name


def store_old_job(output, sample="sample-2/mccl", edit=lambda state: None):
    """Its folder, which has the default name. `edit` may change its state first."""
    source = Path(__file__).parent / sample
    state = json.loads((source / "state.json").read_text())
    edit(state)
    name = default_name(f"{source.name}-demo", state["identity"])
    folder = shutil.copytree(source, output / name)
    text = json.dumps(state).replace(f"/data/runs/{source.name}", str(folder))
    (folder / "state.json").write_text(text)
    return folder
