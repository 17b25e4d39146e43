"""Start the server in `argv[2:]`, visit it under the name `argv[1]`, and print what it answers."""

import json
import subprocess
import sys
import time
from http.client import HTTPConnection


def main(service, command):
    port = int(service.rpartition(":")[2])

    def ask(host, path, method="GET", body=None):
        connection = HTTPConnection("127.0.0.1", port, timeout=120)
        connection.request(method, path, body, {"Host": host})
        response = connection.getresponse()
        return response.status, response.read()

    server = subprocess.Popen(command, stdout=sys.stderr)
    try:
        while True:
            try:
                # The kubelet's probe names the pod's address.
                probe, _ = ask(f"10.0.0.7:{port}", "/health")
                break
            except ConnectionError:
                if server.poll() is not None:
                    sys.exit("the server ended")
                time.sleep(0.5)
        experiment = "/api/2.0/mlflow/experiments/get?experiment_id=0"
        hosts = (service, f"localhost:{port}", f"foreign.example:{port}")
        answers = {
            "probe": probe,
            "hosts": [ask(host, experiment)[0] for host in hosts],
            "experiment": json.loads(ask(service, experiment)[1])["experiment"],
        }
        ask(service, "/api/2.0/mlflow-artifacts/artifacts/0/note.txt", "PUT", b"kept")
        print(json.dumps(answers))
    finally:
        server.terminate()
        server.wait()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
