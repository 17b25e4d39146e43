"""Start `mlflow models serve` on loopback, send it a file's requests, and print the answers."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import requests

with socket.create_server(("127.0.0.1", 0)) as probe:
    port = probe.getsockname()[1]
# MLflow starts uvicorn by name.
path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
command = [*sys.argv[2:], "--host", "127.0.0.1", "--port", str(port)]
server = psutil.Popen(command, stdout=sys.stderr, env={**os.environ, "PATH": path})
session, address = requests.Session(), f"http://127.0.0.1:{port}"
session.trust_env = False
try:
    while True:
        if server.poll() is not None:
            raise subprocess.CalledProcessError(server.returncode, command)
        with suppress(requests.ConnectionError):
            session.get(f"{address}/ping")
            break
        time.sleep(0.5)
    bodies = json.loads(Path(sys.argv[1]).read_text())
    answers = (session.post(f"{address}/invocations", json=body) for body in bodies)
    print(json.dumps([(answer.status_code, answer.json()) for answer in answers]))
finally:
    with suppress(psutil.NoSuchProcess):
        for process in [*server.children(recursive=True), server]:
            process.kill()
