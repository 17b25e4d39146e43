"""A library in folders: videos that share a name, a second run, and tables of all events."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from densecue import Event
from densecue.cli import main
from densecue.config.card import CPU_ENCODER, DEFAULT_ENCODER, load_card
from densecue.data.own_card import OwnCard
from densecue.data.prepare import prepare_shards
from densecue.inference.library import FileCaptioner
from tests.local import densecue_json
from tests.video import tiny_models
from tests.video.films import write_greys, write_table

SECONDS = {"a/intro": 12, "b/intro": 20, "b/c/end": 8}
IDS = ["a/intro", "b/intro", "end"]


@pytest.fixture(autouse=True)
def library(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, seconds in SECONDS.items():
        Path("videos", name).parent.mkdir(parents=True, exist_ok=True)
        write_greys(Path(f"videos/{name}.mp4"), seconds)


@pytest.fixture
def caption(bundle_with, tiny_clip, capsys, monkeypatch):
    """Gives the result, and the ids of the videos that the model had to see."""
    bundle, work, seen = bundle_with(encoder=tiny_clip[0]), FileCaptioner.__call__, []
    monkeypatch.setattr(
        FileCaptioner, "__call__", lambda self, i: seen.append(i.id) or work(self, i)
    )

    def run(*arguments):
        seen.clear()
        return densecue_json(capsys, "caption", *arguments, "--model", bundle), [*seen]

    run.bundle = bundle
    return run


def test_the_output_mirrors_the_folders(caption):
    result, _ = caption("videos", "--to", "out", "--format", "srt")
    assert result["files"] == [f"out/{name}.srt" for name in SECONDS]
    assert list(result["results"]) == IDS
    assert result["results"]["a/intro"] != result["results"]["b/intro"]
    named, _ = caption("videos/a/intro.mp4", "videos/b/intro.mp4", "--to", "two")
    assert named["files"] == ["two/a/intro.json", "two/b/intro.json"]


def test_only_what_is_new_or_changed_is_captioned(caption):
    first, seen = caption("videos")
    assert seen == IDS
    times = [Path(file).stat().st_mtime_ns for file in first["files"]]
    assert caption("videos") == (first | {"unchanged": IDS}, [])
    assert [Path(file).stat().st_mtime_ns for file in first["files"]] == times

    write_greys(Path("videos/a/intro.mp4"), 15)
    write_greys(Path("videos/new.mp4"), 5)
    Path("videos/b/c/end.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nBye\n")
    assert caption("videos")[1] == ["new", "a/intro", "end"]
    assert len(caption("videos", "--set", "decoding.min_confidence=0.5")[1]) == 4
    index = caption.bundle / "bundle.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"densecue_version": "other"}))
    assert len(caption("videos")[1]) == 4


def test_a_correction_stays_and_holds_nothing_up_until_its_video_changes(caption, capsys):
    corrected, lost, _ = map(Path, caption("videos", "--format", "vtt")[0]["files"])
    corrected.write_text("WEBVTT\n")
    lost.unlink()
    assert caption("videos", "--format", "vtt")[1] == []
    assert (corrected.read_text(), lost.exists()) == ("WEBVTT\n", True)
    write_greys(Path("videos/a/intro.mp4"), 15)
    assert main(["caption", "videos", "--format", "vtt", "--model", str(caption.bundle)]) == 2
    assert "intro.vtt was corrected" in capsys.readouterr().err


def test_a_damaged_memory_costs_only_the_work(caption):
    first, _ = caption("videos")
    for file in Path("runs/cache/captions").rglob("*.json"):
        file.write_text("[")
    assert caption("videos") == (first, IDS)


def test_one_parquet_table_holds_the_events_of_earlier_runs_too(caption):
    caption("videos/a")
    result, seen = caption("videos", "--to", "all.parquet")
    assert seen == IDS[1:]
    rows = pq.read_table("all.parquet").to_pylist()
    assert [(r["video"], [r["start"], r["end"]], r["caption"], r["confidence"]) for r in rows] == [
        (id_, *event.values()) for id_, events in result["results"].items() for event in events
    ]
    assert rows[0]["file"] == str(Path("videos/a/intro.mp4").absolute())


def test_a_video_that_is_too_short_for_chapters_is_named(caption, capsys):
    assert main(["caption", "videos", "--format", "chapters", "--model", str(caption.bundle)]) == 2
    assert "video end: YouTube needs 3 chapters of 10 s or more" in capsys.readouterr().err
    assert not list(Path("runs").rglob("*.txt"))


def test_a_describer_writes_for_a_trained_models_spans(caption, tmp_path):
    own = caption("videos/b")[0]["results"]["intro"]
    settings = [
        "--set",
        "judge=null",
        "--set",
        "max_tokens=3",
        "--set",
        "decoding.min_confidence=0",
    ]
    describer = tiny_models.smolvlm(tmp_path / "describer")
    result, _ = caption("videos/b", "--describer", describer, *settings)
    assert result["labelled_by"] == describer
    written = result["results"]["intro"]
    assert [e["timestamp"] for e in written] == [e["timestamp"] for e in own] != []
    assert not {e["sentence"] for e in written} & {e["sentence"] for e in own}


def test_prepare_tells_namesakes_apart_as_they_come_and_go(caption, tiny_clip, capsys):
    def prepared(*names):
        write_table(Path("labels.csv"), {f"{name}.mp4": [Event(0, 2, name)] for name in names})
        encoder = f"dataset.features.encoder={tiny_clip[0]}"
        summary = densecue_json(
            capsys, "prepare", "./videos", "--annotations", "labels.csv", encoder
        )
        shards = prepare_shards(card := load_card(summary["card"]), Path("runs"))
        records = [record for split in card.splits for record in shards.records(split)]
        assert all(v.source == Path("videos", v.id).absolute() for v, _ in records)
        return {e[0].sentence: (v.duration, len(v.features)) for v, e in records}, card

    found, card = prepared(*SECONDS)
    assert found == {name: (seconds, seconds) for name, seconds in SECONDS.items()}
    assert caption(card.features_path)[0]["results"] == caption("videos")[0]["results"]
    assert np.load(card.features_path / "b" / "intro.npy").shape[0] == 20

    shutil.rmtree("videos/a")
    write_greys(Path("videos/b/intro.mp4"), 6)
    assert prepared("b/intro", "b/c/end")[0]["b/intro"] == (6, 6)


def test_a_name_that_could_be_either_video_is_refused(capsys, tiny_clip):
    write_table(Path("labels.csv"), {name: [Event(0, 2, "Hello.")] for name in ("intro", "end")})
    encoder = f"dataset.features.encoder={tiny_clip[0]}"
    assert main(["prepare", "./videos", "--annotations", "labels.csv", encoder]) == 2
    assert "intro could be a/intro or b/intro" in capsys.readouterr().err


@pytest.mark.parametrize(("has_gpu", "encoder"), [(True, DEFAULT_ENCODER), (False, CPU_ENCODER)])
def test_the_device_chooses_a_folders_encoder_once(tmp_path, has_gpu, encoder):
    for answer in (has_gpu, not has_gpu):
        own = OwnCard(Path("videos"), [], {}, tmp_path, lambda answer=answer: answer)
        assert own.card.features.encoder == own.card.text_encoder.frame_encoder == encoder
        own.write()
