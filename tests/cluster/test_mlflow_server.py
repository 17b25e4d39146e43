"""A real MLflow server, started as the manifest starts it, but on SQLite and loopback."""

import json
import secrets
import sys
from collections import defaultdict
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.cluster.manifests import containers, environment, one, ray_groups
from tests.end_to_end.commands import BIN, ROOT, finish, start, without_network

SECRETS = defaultdict(lambda: secrets.token_hex(24))


def with_secrets(objects, container):
    references = {
        v["name"]: v["valueFrom"]["secretKeyRef"] for v in container["env"] if "valueFrom" in v
    }
    values = {name: SECRETS[ref["name"], ref["key"]] for name, ref in references.items()}
    return environment(objects, container) | values


def mounted_file(objects, pod, path):
    (mount,) = [
        m for m in pod["containers"][0]["volumeMounts"] if Path(m["mountPath"]) == path.parent
    ]
    (volume,) = [volume for volume in pod["volumes"] if volume["name"] == mount["name"]]
    return one(objects, "ConfigMap", volume["configMap"]["name"])["data"][path.name]


def test_every_ray_pod_has_the_servers_password(objects):
    (server,) = containers(one(objects, "Deployment", "mlflow")["spec"]["template"])
    password = with_secrets(objects, server)["MLFLOW_AUTH_ADMIN_PASSWORD"]
    for group in ray_groups(objects):
        (container,) = containers(group["template"])
        assert with_secrets(objects, container)["MLFLOW_TRACKING_PASSWORD"] == password


@pytest.mark.slow
def test_the_server_admits_rays_jobs_and_no_stranger(rendered, tmp_path):
    if not without_network():
        pytest.skip("needs a network namespace, where the manifest's port is free")
    objects, store = rendered["youcook2"], f"sqlite:///{tmp_path}/mlflow.db"
    pod = one(objects, "Deployment", "mlflow")["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    variables = with_secrets(objects, container)
    assert variables["MLFLOW_DISABLE_TELEMETRY"] == "true"
    options = dict(argument.partition("=")[::2] for argument in container["args"])
    login = mounted_file(objects, pod, Path(variables["MLFLOW_AUTH_CONFIG_PATH"]))
    assert options["--backend-store-uri"] in login
    (tmp_path / "login.ini").write_text(login.replace(options["--backend-store-uri"], store))
    variables["MLFLOW_AUTH_CONFIG_PATH"] = str(tmp_path / "login.ini")
    options |= {
        "--host": "127.0.0.1",
        "--workers": "1",
        "--backend-store-uri": store,
        "--artifacts-destination": tmp_path / "artifacts",
    }
    arguments = [f"{name}={value}" if value else name for name, value in options.items()]
    program, *command = container["command"]
    head = with_secrets(objects, containers(ray_groups(objects)[0]["template"])[0])
    service = urlsplit(head["MLFLOW_TRACKING_URI"]).netloc
    visit = [sys.executable, ROOT / "tests/cluster/visit_mlflow.py", service, json.dumps(variables)]

    head["MLFLOW_TRACKING_URI"] = head["MLFLOW_TRACKING_URI"].replace("mlflow", "localhost")
    process = start([*visit, BIN / program, *command, *arguments], tmp_path, **head)
    result = finish(process, timeout=300)

    assert result.returncode == 0, result.stderr
    answers = json.loads(result.stdout)
    assert answers["probe"] == 200
    assert answers["hosts"] == [200, 200, 403]
    assert answers["strangers"] == [401] * 4
    assert answers["champion"].startswith("mlflow-artifacts:")
    assert [file.read_text() for file in tmp_path.glob("artifacts/**/note.txt")] == ["kept"]
