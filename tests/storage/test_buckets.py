import re
import sys

import pytest

from densecue import InputError, storage
from densecue.cli import main
from tests.end_to_end.commands import ROOT, run, without_network


@pytest.mark.slow
def test_the_mirror_and_the_claims_work_on_real_servers():
    """In a process of their own, since Arrow's threads would stay outside a later namespace."""
    if not without_network():
        pytest.skip("needs network namespaces")
    result = run([sys.executable, "-m", "pytest", "-rs", "tests/storage/bucket_checks.py"], ROOT)
    assert result.returncode == 0, result.stdout
    if reasons := re.findall("SKIPPED.*", result.stdout):
        pytest.skip(reasons[0])
    assert re.search(r"[1-9]\d* passed", result.stdout)


@pytest.mark.parametrize(
    "url",
    ["s3://", "s3://key:hunter2@bucket/runs", "s3://b/../x", "s3://b/x?key=hunter2", "az://b"],
)
def test_wrong_addresses_are_refused_without_being_repeated(url):
    with pytest.raises(InputError, match="s3://BUCKET/PREFIX") as error:
        storage.local_path(url)
    assert "hunter2" not in str(error.value)


def test_a_message_names_the_address_and_not_its_mirror(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "my caches"))
    message = f"{storage.local_path('s3://b/runs/x')} is not {tmp_path}"
    assert storage.with_addresses(message) == f"s3://b/runs/x is not {tmp_path}"


def test_a_job_refuses_an_output_that_has_no_lease(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert main(["train", "mccl-demo", "--output", "gs://bucket/runs"]) == 2
    assert "a job cannot write to gs://bucket/runs" in capsys.readouterr().err
