import pytest

from densecue.metrics.meteor import MeteorProcess, why_unavailable


@pytest.fixture(scope="session")
def java():
    if reason := why_unavailable():
        pytest.skip(reason)


@pytest.fixture(scope="package")
def meteor_process(java):
    process = MeteorProcess()
    yield process
    process.close()


@pytest.fixture
def warm_meteor(meteor_process, monkeypatch):
    """Lend every Scorer the one real process, which saves ten seconds of loading a test.

    Closing a Scorer would end it, so these tests leave theirs open.
    """
    monkeypatch.setattr("densecue.metrics.meteor.MeteorProcess", lambda: meteor_process)
    return meteor_process
