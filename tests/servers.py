"""Servers within a private network: SeaweedFS for S3, a GCS emulator, PostgreSQL and MLflow."""

import json
import os
import pwd
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import boto3
import pytest
from botocore.exceptions import BotoCoreError, ClientError
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.hosts import SERVICES_ADDRESS, wait_for, wait_for_port

BUCKET = "densecue"


def program(name):
    found = shutil.which(name, path=f"{Path(sys.prefix, 'servers/bin')}:{os.environ['PATH']}")
    return found or pytest.skip(f"needs {name}: scripts/test-faults installs it")


def start_s3(network):
    """The environment that reaches it."""
    key, secret = "tester", secrets.token_hex(16)
    (network.folder / "s3").mkdir()
    user = {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}]}
    config = network.folder / "s3.json"
    config.write_text(json.dumps({"identities": [user | {"actions": ["Admin", "Read", "Write"]}]}))
    # Its parts talk through sockets in /tmp, where two servers would take each other's. So it
    # gets the network's folder as its /tmp. The program is opened first, in case it lies there.
    script = 'exec 3<"$0" && mount --bind . /tmp && cd /tmp/s3 && exec /proc/self/fd/3 "$@"'
    command = ["unshare", "--mount", "sh", "-c", script, program("weed"), "server"]
    command += ["-dir=/tmp/s3", f"-ip={SERVICES_ADDRESS}", "-master.volumeSizeLimitMB=256"]
    command += ["-master.raftHashicorp", "-s3", "-s3.config=/tmp/s3.json"]
    network.start(command, "s3.log", cwd=network.folder)
    environment = {
        "AWS_ENDPOINT_URL": f"http://{SERVICES_ADDRESS}:8333",
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    wait_for_port(8333)
    client = s3_client(environment)

    def is_writable():
        try:
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket=BUCKET)
            return client.put_object(Bucket=BUCKET, Key="ready", Body=b"yes")
        except (BotoCoreError, ClientError):
            return False

    wait_for(is_writable)
    return environment


def start_gcs(network):
    """The environment that reaches it."""
    options = [f"--host={SERVICES_ADDRESS}", "--port=9023", f"--default-bucket={BUCKET}"]
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", *options, "--in-memory"]
    network.start(command, "gcs.log", cwd=network.folder)
    wait_for_port(9023)
    # Without a key of its own, Google's client would ask the cloud's metadata server for one.
    endpoint, key = f"http://{SERVICES_ADDRESS}:9023", rsa.generate_private_key(65537, 2048)
    account = {
        "type": "service_account",
        "client_email": "tester@example.invalid",
        "private_key": key.private_bytes(
            Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()
        ).decode(),
        "token_uri": endpoint,
    }
    (network.folder / "gcs.json").write_text(json.dumps(account))
    return {
        "CLOUD_STORAGE_EMULATOR_ENDPOINT": endpoint,
        "GOOGLE_APPLICATION_CREDENTIALS": str(network.folder / "gcs.json"),
    }


def s3_client(environment):
    return boto3.client(
        "s3",
        environment["AWS_DEFAULT_REGION"],
        endpoint_url=environment["AWS_ENDPOINT_URL"],
        aws_access_key_id=environment["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=environment["AWS_SECRET_ACCESS_KEY"],
    )


def start_postgres(network):
    """Its URI."""
    folder, nobody = network.folder / "postgres", pwd.getpwnam("nobody")
    folder.mkdir()
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    # PostgreSQL refuses to run as root.
    options = {"user": nobody.pw_uid, "group": nobody.pw_gid, "cwd": folder}
    setup = [program("initdb"), "--username=mlflow", "--auth=trust", "--no-sync", folder]
    subprocess.run(setup, check=True, capture_output=True, **options)
    server = [program("postgres"), "-D", folder, "-k", folder, "-h", "127.0.0.1"]
    network.start(server, "postgres.log", **options)
    log = network.folder / "postgres.log"
    wait_for(lambda: "ready to accept connections" in log.read_text())
    return "postgresql+psycopg2://mlflow@127.0.0.1/postgres"


def start_mlflow(network, store, artifacts, environment=None):
    """Its process. It listens on port 5000."""
    options = {
        "backend-store-uri": store,
        "artifacts-destination": artifacts,
        "host": SERVICES_ADDRESS,
        "port": 5000,
        "workers": 1,
    }
    process = network.start(
        [sys.executable, "-m", "mlflow", "server", *(f"--{k}={v}" for k, v in options.items())],
        "mlflow.log",
        env={**os.environ, **(environment or {}), "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        cwd=network.folder,
    )
    wait_for_port(5000)
    return process
