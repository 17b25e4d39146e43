"""A full disk and a lack of memory, as the libraries really report them."""

import errno
import json
import os
import shutil
import sqlite3
import subprocess
import sys

import pytest
import torch

from densecue.errors import CrashError, HaltError, InputError, TransientError, without_secrets
from densecue.files import fingerprint_path
from densecue.training.faults import GpuMemoryError, named_fault, worker_fault
from densecue.training.job import CHECKPOINT
from densecue.training.loop import Loop
from tests.end_to_end.commands import ROOT
from tests.local import CPU, SMALL_DEMO, make_job, train

SETTINGS = {**SMALL_DEMO, "train.epochs": 3, "train.batch_size": 5}

# The disk fills with room for less than a bundle, and then for a bundle but no checkpoint.
FULL_DISK = """
import json, os, shutil, sys
from dataclasses import replace
from pathlib import Path
from densecue.errors import HaltError
from densecue.training.faults import naming_faults
from densecue.training.loop import Loop
from tests.local import CPU, make_job

output, disk = map(Path, sys.argv[1:3])
job = replace(make_job("mccl-demo", output, json.loads(sys.argv[3])), folder=disk / "run")
next(Loop(job, CPU).epochs())
whole, errors = (job.folder / "checkpoint.pt").read_bytes(), []
for room in (8192, len(whole) * 3 // 4):
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - room))
    try:
        with naming_faults(job.folder):
            list(Loop(job, CPU).epochs())
    except HaltError as error:
        errors.append(str(error))
    assert (job.folder / "checkpoint.pt").read_bytes() == whole
    assert (job.folder / "model-epoch-1/model.safetensors").is_file()
    (disk / "filler").unlink()
loop = Loop(job, CPU)
epochs = [report.epoch for report in loop.epochs()]
print(json.dumps([errors, epochs, loop.history[-1].losses["total"]]))
"""


@pytest.mark.slow
def test_a_full_disk_is_named_and_loses_no_epoch(shared_output, tmp_path):
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=24m none "$0" && exec "$@"']
    if subprocess.run([*mounted, tmp_path, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    script = [sys.executable, "-c", FULL_DISK, shared_output, tmp_path, json.dumps(SETTINGS)]
    result = subprocess.run([*mounted, tmp_path, *script], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    errors, epochs, loss = json.loads(result.stdout)
    assert [f"the disk that holds {tmp_path}/run is full" in text for text in errors] == [True] * 2
    assert epochs == [2, 3]
    reports, _ = train(make_job("mccl-demo", shared_output, SETTINGS, "beside-full-disk"))
    assert loss == pytest.approx(reports[-1].losses["total"])


def fill_a_database(folder):
    database = sqlite3.connect(folder / "full.db")
    database.execute("pragma max_page_count = 1")
    database.execute("create table runs (name)")


def copy_to_a_full_disk(folder):
    (folder / "from").mkdir()
    (folder / "from/file").write_text("text")
    shutil.copytree(
        folder / "from", folder / "to", copy_function=lambda a, _: shutil.copyfile(a, "/dev/full")
    )


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("write", [fill_a_database, copy_to_a_full_disk])
def test_a_full_disk_is_known_without_an_error_number_too(tmp_path, write):
    with pytest.raises((sqlite3.Error, shutil.Error)) as error:
        write(tmp_path)
    assert f"the disk that holds {tmp_path} is full" in str(named_fault(error.value, tmp_path))


def test_no_memory_fails_the_run_without_a_restart_or_a_halt(tmp_path):
    with pytest.raises(RuntimeError) as error:
        torch.empty(2**50)
    fault = named_fault(error.value, tmp_path)
    assert str(fault).startswith("out of memory. Raise train.accumulation")
    assert not isinstance(fault, TransientError | HaltError)
    assert named_fault(RuntimeError("Connection closed by peer"), tmp_path) is None


def cuda_error(number):
    """As PyTorch's C++ makes it."""
    error = torch.AcceleratorError("CUDA error")
    error.error_code = number
    return error


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (IndexError("list index out of range"), CrashError),
        (RuntimeError("mat1 and mat2 shapes cannot be multiplied"), CrashError),
        (ImportError("cannot import name 'x'"), CrashError),
        (
            RuntimeError("[gloo/transport/tcp/pair.cc:547] Connection closed by peer"),
            TransientError,
        ),
        (torch.distributed.DistNetworkError("failed to recv, got 0 bytes"), TransientError),
        (torch.distributed.DistBackendError("NCCL error: remote process exited"), TransientError),
        (ConnectionRefusedError(), TransientError),
        (torch.OutOfMemoryError("CUDA out of memory"), GpuMemoryError),
        (cuda_error(2), GpuMemoryError),
        (cuda_error(214), TransientError),
        (cuda_error(710), CrashError),
        # Captions and file names may say anything.
        (KeyError("NCCL"), CrashError),
        (ValueError("no token for 'No such file or directory'"), CrashError),
        (RuntimeError("no token for 'she is out of memory' or 'the disk is full'"), CrashError),
        (InputError("the caption 'Permission denied' is too long"), InputError),
        *(
            (OSError(code, os.strerror(code), "file"), HaltError)
            for code in (errno.EACCES, errno.EIO, errno.EROFS, errno.EMFILE)
        ),
    ],
)
def test_only_what_can_pass_is_restarted(tmp_path, error, kind):
    assert type(worker_fault(error, tmp_path)) is kind


def test_a_users_file_that_goes_missing_is_no_fault_of_the_trial(tmp_path):
    with pytest.raises(InputError) as error:
        fingerprint_path(tmp_path / "captions.txt")
    assert isinstance(worker_fault(error.value, tmp_path), HaltError)
    assert not isinstance(worker_fault(InputError("k exceeds the store"), tmp_path), HaltError)


def test_a_damaged_checkpoint_is_named(shared_output):
    job = make_job("mccl-demo", shared_output, SETTINGS, "damaged")
    next(Loop(job, CPU).epochs())
    path = job.folder / CHECKPOINT
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(HaltError, match=r"checkpoint.pt is damaged .* Delete it"):
        Loop(job, CPU)


def test_secrets_are_taken_out_of_messages(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "a-long-token")
    text = "to https://me:p@ss@host/api and postgresql://db/x?password=pw failed: a-long-token"
    assert (
        without_secrets(text) == "to https://host/api and postgresql://db/x?password= failed: ***"
    )
