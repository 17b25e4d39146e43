import os
import re
import shutil

import pytest
import yaml

from tests.cluster.manifests import OVERLAYS, Schemas
from tests.end_to_end.commands import BIN, ROOT, run


@pytest.fixture(scope="session")
def rendered():
    """The objects of each overlay and of its storage, as kustomize builds them."""
    kubectl = shutil.which("kubectl", path=os.pathsep.join([str(BIN), *os.get_exec_path()]))
    version = run([kubectl, "version", "--client"], ROOT).stdout if kubectl else ""
    if not re.search(r"Kustomize Version: v[5-9]", version):
        pytest.skip("needs kubectl 1.27 or newer, for its kustomize: run .ci/install-kubectl")
    overlays = {}
    for name in (*OVERLAYS, *(f"{overlay}/storage" for overlay in OVERLAYS)):
        result = run([kubectl, "kustomize", f"cluster/{name}"], ROOT)
        assert result.returncode == 0, result.stderr
        overlays[name] = list(yaml.safe_load_all(result.stdout))
    return overlays


@pytest.fixture(params=OVERLAYS)
def objects(request, rendered):
    return rendered[request.param]


@pytest.fixture(scope="session")
def schemas(real_data):
    return Schemas(real_data / "kuberay")
