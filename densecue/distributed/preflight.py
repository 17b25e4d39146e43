"""Check from every node what a job needs there, before anything is trained in vain."""

import logging
import os
import socket
import uuid
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray

from densecue import storage
from densecue.distributed.resources import on_node
from densecue.errors import DensecueError, raise_problems, without_secrets

logger = logging.getLogger(__name__)

_SECONDS_TO_ANSWER, _SECONDS_TO_CONNECT = 180, 5


def check_nodes(output: Path, files: list[Path], tracking_server: str | None) -> None:
    """`files` are the user's own that workers read. `tracking_server` has no password."""
    own = ray.get_runtime_context().get_node_id()
    others = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != own]
    marker = output / f".shared-{uuid.uuid4().hex}"
    storage.write(marker, "")
    try:
        look: Any = ray.remote(_look)
        answers = [
            look.options(num_cpus=0, label_selector=on_node(node["NodeID"])).remote(
                marker, files, tracking_server
            )
            for node in others
        ]
        ray.wait(answers, num_returns=len(answers), timeout=_SECONDS_TO_ANSWER)
        problems = []
        for node, answer in zip(others, answers, strict=True):
            where = f"the node at {node['NodeManagerAddress']}"
            faults, reaches_tracking = _outcome(answer, node["NodeID"])
            problems += [f"{where} {fault}" for fault in faults]
            if not reaches_tracking:
                logger.warning(
                    "Warning: %s cannot reach MLflow at %s. Training does not need it, since only "
                    "the driver logs. To load models there, give MLFLOW_TRACKING_URI an address "
                    "that all nodes reach.",
                    *(where, tracking_server),
                )
    finally:
        storage.remove(marker)
    raise_problems("the cluster is not ready", problems)


def _outcome(answer: Any, node_id: str) -> tuple[list[str], bool]:
    try:
        faults, reaches_tracking = ray.get(answer, timeout=0)
    except ray.exceptions.RayError as error:
        if not any(node["Alive"] and node["NodeID"] == node_id for node in ray.nodes()):
            return [], True  # It has left since, which is no fault of the cluster.
        reason = without_secrets(str(error)).strip().rpartition("\n")[2]
        return [f"did not run densecue ({reason}). Install it there, or use --working-dir."], True
    return faults, reaches_tracking


def _look(marker: Path, files: list[Path], server: str | None) -> tuple[list[str], bool]:
    faults = [f"lacks {file}. Put it there too." for file in files if not file.exists()]
    try:
        if not storage.fetch(marker):
            faults.append(
                f"does not share {marker.parent}. Give --output a folder that "
                "every node mounts at the same path, or s3://BUCKET/PREFIX."
            )
        else:
            own = marker.with_name(f"{marker.name}-{os.getpid()}")
            storage.write(own, "")
            storage.remove(own)
    except OSError as error:
        faults.append(f"cannot write to {marker.parent}: {error.strerror}. Give its user access.")
    except DensecueError as error:
        faults.append(str(error))
    return faults, server is None or _reaches(server)


def _reaches(url: str) -> bool:
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    try:
        socket.create_connection((parts.hostname, port), _SECONDS_TO_CONNECT).close()
    except OSError:
        return False
    return True
