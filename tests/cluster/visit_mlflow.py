"""Start the server in `argv[3:]`, visit it under the name `argv[1]`, and print what it answers.

`argv[2]` has the server's variables, as JSON. This process has those of a Ray pod.
"""

import json
import os
import subprocess
import sys
import time
from base64 import b64encode
from http.client import HTTPConnection

from mlflow import MlflowClient

EXPERIMENT = "/api/2.0/mlflow/experiments/get?experiment_id=0"


def log_as_a_job(port):
    client = MlflowClient(*[f"http://localhost:{port}"] * 2)
    run = client.create_run(client.create_experiment("search")).info
    client.log_text(run.run_id, "kept", "note.txt")
    client.create_registered_model("model")
    version = client.create_model_version("model", run.artifact_uri, run.run_id).version
    client.set_registered_model_alias("model", "champion", version)
    return client.get_model_version_by_alias("model", "champion").source


def main(service, variables, command):
    port = int(service.rpartition(":")[2])
    user, password = (os.environ[f"MLFLOW_TRACKING_{name}"] for name in ("USERNAME", "PASSWORD"))

    def status(host, path, password=None, method="GET"):
        headers = {"Host": host}
        if password:
            headers["Authorization"] = f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"
        connection = HTTPConnection("127.0.0.1", port, timeout=120)
        connection.request(method, path, headers=headers)
        return connection.getresponse().status

    own = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}
    server = subprocess.Popen(command, stdout=sys.stderr, env=own | variables)
    try:
        while True:
            try:
                # The kubelet's probe names the pod's address.
                probe = status(f"10.0.0.7:{port}", "/health")
                break
            except ConnectionError:
                if server.poll() is not None:
                    sys.exit("the server ended")
                time.sleep(0.5)
        hosts = (service, f"localhost:{port}", f"foreign.example:{port}")
        answers = {
            "probe": probe,
            "hosts": [status(host, EXPERIMENT, password) for host in hosts],
            "strangers": [
                status(service, "/"),
                status(service, EXPERIMENT),
                status(service, EXPERIMENT, "not-the-password"),
                status(service, "/api/2.0/mlflow-artifacts/artifacts/0/note.txt", method="PUT"),
            ],
            "champion": log_as_a_job(port),
        }
        print(json.dumps(answers))
    finally:
        server.terminate()
        server.wait()


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]), sys.argv[3:])
