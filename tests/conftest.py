import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of published annotations, features and predictions (see docs/development.md)."""
    folder = os.environ.get("DENSECUE_TEST_DATA")
    if not folder:
        pytest.skip("needs the published data: set DENSECUE_TEST_DATA")
    return Path(folder).resolve()
