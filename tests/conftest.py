import os
from pathlib import Path

import pytest

from densecue.tracking import keep_mlflow_quiet

# Before any test imports them: neither library may report to its makers.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
keep_mlflow_quiet()
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
# Collecting the tests imports Ray, which must keep to loopback if one then starts it here.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
# A developer's own cluster and tracking server are not for tests.
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ.pop("RAY_ADDRESS", None)
# OpenMP's long spinning makes small models crawl on a busy machine.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")

pytest_plugins = ["pytester", "tests.tiers"]


@pytest.fixture(scope="session")
def real_data():
    """The folder of published annotations, features and predictions (see docs/development.md)."""
    folder = os.environ.get("DENSECUE_TEST_DATA")
    if not folder:
        pytest.skip("needs the published data: set DENSECUE_TEST_DATA")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def shared_output(tmp_path_factory):
    """One output folder for many tests, so that they run with the caches on."""
    return tmp_path_factory.mktemp("output")


@pytest.fixture(scope="session")
def sentence_model():
    """The folder of the real sentence encoder, downloaded on first use."""
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "vocab.txt", "model.safetensors"]
    return snapshot_download("sentence-transformers/all-MiniLM-L6-v2", allow_patterns=patterns)


@pytest.fixture(scope="session")
def common_folder(tmp_path_factory):
    """One folder for all the processes of a test run, each of which has its own within it."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session")
def trained_mccl(common_folder):
    """The reports and best bundle of the demo recipe, trained to full length. Do not change it."""
    from tests.local import train_once

    return train_once("mccl-demo", common_folder / "trained")
