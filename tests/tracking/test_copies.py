"""An output folder that was copied or moved works, and touches no other."""

import shutil
from pathlib import Path

import pytest

import densecue
from densecue.data.shards import Shards
from densecue.files import fingerprint_path
from densecue.inference.bundle import Bundle
from densecue.runs.champion import Verdict
from densecue.runs.state import JobState
from densecue.tracking.location import Location
from densecue.tracking.registry import register
from densecue.tracking.tracker import Tracker, log_file
from densecue.tracking.uploader import part_from_original

STORED = Path(__file__).parents[1] / "stored/sample-1"
BUNDLE = STORED / "mccl/trial-000/model-epoch-1"


def add_version(output):
    """The id of a new run, whose model is registered."""
    tracker, bundle = Tracker(Location.of(output)), Bundle.open(BUNDLE)
    run = tracker.start_run("run", bundle.recipe, Shards.open(STORED / "shards"))
    register(tracker, run, bundle, lambda *_: Verdict(False, "it lost"))
    return run.id


@pytest.mark.slow
def test_a_copy_leaves_its_original_alone_and_a_moved_champion_loads(tmp_path, monkeypatch):
    original, note = tmp_path / "my runs #1 100%", tmp_path / "note.txt"
    original.mkdir()
    run_id = add_version(original)
    note.write_text("of the original")
    log_file(Location.of(original), run_id, note)
    before = fingerprint_path(original)

    copy, named = (shutil.copytree(original, tmp_path / name) for name in ("cöpy %41", "named"))
    note.write_text("of the copy")
    log_file(Location.of(copy), run_id, note)
    add_version(copy)
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{named}/mlflow.db")
        log_file(Location.of(named), run_id, note)
    assert fingerprint_path(original) == before
    assert [file.read_text() for file in copy.rglob("note.txt")] == ["of the copy"]

    shutil.rmtree(original)
    moved = copy.rename(tmp_path / "moved")
    for uri in ("models:/mccl-demo@champion", "models:/mccl-demo/2"):
        assert densecue.load(uri, output=moved).bundle.training == Bundle.open(BUNDLE).training
    assert {path.name for path in tmp_path.iterdir()} == {"moved", "named", "note.txt"}


def job_id(folder):
    with JobState.open(folder, {}) as state:
        part_from_original(state, Location.of(folder.parent))
        state.save()
        return state.stored.id


@pytest.mark.parametrize("server", ["", "http://127.0.0.1:5000"])
def test_a_copied_job_gets_runs_of_its_own_where_it_shares_a_store(tmp_path, monkeypatch, server):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    job = tmp_path / "runs/job"
    first = job_id(job)
    assert job_id(job) == first
    assert job_id(shutil.copytree(job, tmp_path / "runs/beside")) != first
    copy = shutil.copytree(job.parent, tmp_path / "copy") / "job"
    assert (job_id(copy) != first) == bool(server)
    assert job_id(job.parent.rename(tmp_path / "moved") / "job") == first
