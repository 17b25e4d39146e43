"""Check that every node sees the output folder, before anything is written there in vain."""

import os
import tempfile
from pathlib import Path

import ray

from densecue.errors import InputError

_SECONDS_TO_ANSWER = 120


def require_shared(output: Path) -> None:
    own = ray.get_runtime_context().get_node_id()
    others = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != own]
    if not others:
        return
    look = ray.remote(_is_writable)
    with tempfile.NamedTemporaryFile(dir=output, prefix=".shared-") as marker:
        answers = [
            look.options(num_cpus=0, label_selector={"ray.io/node-id": node["NodeID"]}).remote(
                marker.name
            )
            for node in others
        ]
        ready, _ = ray.wait(answers, num_returns=len(answers), timeout=_SECONDS_TO_ANSWER)
        failed = [
            node["NodeManagerAddress"]
            for node, answer in zip(others, answers, strict=True)
            if answer not in ready or not ray.get(answer)
        ]
    if failed:
        raise InputError(
            f"the nodes at {', '.join(failed)} do not share the folder {output}, or cannot write "
            "to it. Give --output a folder that every node mounts at the same path."
        )


def _is_writable(marker: str) -> bool:
    return os.path.exists(marker) and os.access(os.path.dirname(marker), os.W_OK)
