"""What a release stored must open, whole, in every later one. The samples' data is synthetic."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from densecue.data.extracted import FeatureFolder, read_manifest
from densecue.data.seen import VideoMark
from densecue.data.shards import Shards
from densecue.inference.bundle import Bundle
from densecue.runs.summary import read_summary
from densecue.schema import Event
from densecue.training.loop import Loop
from tests.local import CPU, densecue_json, make_job
from tests.stored.write_sample import captions, settings_of

# sample-1 was written by commit 1cb7897, sample-2 by 5b5492d, and sample-3 by version 0.2.0.
FAMILIES = {
    "sample-1": ("mccl", "sali4vid"),
    "sample-2": ("framewise", "mccl", "sali4vid"),
    "sample-3": ("framewise", "mccl", "sali4vid", "spanwise"),
}
every_search = pytest.mark.parametrize(
    ("sample", "family"),
    [(sample, family) for sample, families in FAMILIES.items() for family in families],
    indirect=["sample"],
)


@pytest.fixture(params=FAMILIES)
def sample(request, tmp_path):
    return shutil.copytree(Path(__file__).parent / request.param, tmp_path / "sample")


def test_shards(sample):
    shards = Shards.open(sample / "shards")
    for split, videos in (("train", 14), ("val", 2)):
        records, (references,) = list(shards.records(split)), shards.references(split)
        assert len(records) == videos
        for video, events in records:
            assert events == references[video.id]
            np.testing.assert_allclose(np.linalg.norm(video.features, axis=1), 1, atol=1e-2)


def test_extracted_features(sample):
    folder = FeatureFolder(sample / "features", read_manifest(sample / "features"))
    record = folder.record("clip")
    assert (folder.recipe.fps, record.duration, record.speech) == (1, 3, (Event(0, 1, "hello"),))


@every_search
def test_a_bundle_gives_the_captions_that_it_gave(sample, family):
    expected = json.loads((sample / "captions.json").read_text())[family]
    assert expected
    found = captions(sample / family, Shards.open(sample / "shards"))
    for event, stored in zip(found, expected, strict=True):
        assert event.pop("sentence") == stored.pop("sentence")
        # An event may have gained fields since.
        assert {name: event[name] for name in stored} == pytest.approx(stored, rel=1e-4)


@every_search
def test_a_summary_gives_a_report(sample, family, capsys):
    root = make_job(f"{family}-demo", sample / "runs", settings_of(family)).recipe.dataset.root
    report = densecue_json(capsys, "report", sample / family, f"dataset.root={root}")
    assert report["videos"] == 2


def test_training_goes_on_from_a_checkpoint(sample):
    job = make_job("sali4vid-demo", sample / "runs", settings_of("sali4vid") | {"train.epochs": 3})
    job.folder.mkdir()
    loop_state = torch.load(shutil.copy(sample / "checkpoint.pt", job.folder), weights_only=True)
    loop = Loop(job, CPU)
    torch.testing.assert_close(loop.stepper.network.weights(), loop_state["network"])
    assert [report.epoch for report in loop.epochs()] == [3]


@pytest.mark.parametrize("sample", ["sample-3"], indirect=True)
def test_a_bundle_knows_the_videos_that_it_trained_on(sample):
    search, shards = sample / "spanwise", Shards.open(sample / "shards")
    seen = Bundle.open(read_summary(search).bundle_in(search)).videos
    marks = {s: [VideoMark.of_video(v) for v, _ in shards.records(s)] for s in ("train", "val")}
    assert all((mark in seen.trained_on) != (mark in seen.chosen_on) for mark in marks["train"])
    assert not any(mark in seen.trained_on for mark in marks["val"])
