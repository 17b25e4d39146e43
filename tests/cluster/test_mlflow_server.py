"""A real MLflow server, started as the manifest starts it, but on SQLite and loopback."""

import json
import sys
from urllib.parse import urlsplit

import pytest

from tests.cluster.manifests import containers, environment, one
from tests.end_to_end.commands import BIN, ROOT, finish, start, without_network


@pytest.mark.slow
def test_the_server_answers_to_its_service_name_and_keeps_artifacts(rendered, tmp_path):
    if not without_network():
        pytest.skip("needs a network namespace, where the manifest's port is free")
    objects = rendered["youcook2"]
    (container,) = containers(one(objects, "Deployment", "mlflow")["spec"]["template"])
    variables = environment(objects, container)
    assert variables["MLFLOW_DISABLE_TELEMETRY"] == "true"
    local = {
        "--host": "127.0.0.1",
        "--workers": "1",
        "--backend-store-uri": f"sqlite:///{tmp_path}/mlflow.db",
        "--artifacts-destination": tmp_path / "artifacts",
    }
    arguments = []
    for argument in container["args"]:
        option = argument.partition("=")[0]
        arguments.append(f"{option}={local[option]}" if option in local else argument)
    program, *command = container["command"]
    uri = one(objects, "ConfigMap", "ray-environment")["data"]["MLFLOW_TRACKING_URI"]
    visit = [sys.executable, ROOT / "tests/cluster/visit_mlflow.py", urlsplit(uri).netloc]

    process = start([*visit, BIN / program, *command, *arguments], tmp_path, **variables)
    result = finish(process, timeout=300)

    assert result.returncode == 0, result.stderr
    answers = json.loads(result.stdout)
    assert answers["probe"] == 200
    assert answers["hosts"] == [200, 200, 403]
    assert answers["experiment"]["artifact_location"].startswith("mlflow-artifacts:")
    assert (tmp_path / "artifacts/0/note.txt").read_text() == "kept"
