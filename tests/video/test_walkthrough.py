"""The README's way from videos to captions, with ResNet-18's real weights, on synthetic videos."""

import base64
import json
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

from densecue.formats.subtitles import read_subtitles
from tests.end_to_end.commands import BIN, DENSECUE, run, run_json
from tests.local import densecue_json, make_job, train
from tests.video.films import render, story, write_collection

VIDEOS, UNSEEN = 120, 20
MODEL = "models:/mccl-videos@champion"


def is_right(found, truth):
    return sentences(found) == [event.sentence for event in truth] and np.allclose(
        [event["timestamp"] for event in found], [(e.start, e.end) for e in truth], atol=1
    )


@pytest.mark.slow
def test_in_small_and_without_ray(tmp_path, monkeypatch, capsys, resnet, sentence_model):
    monkeypatch.chdir(tmp_path)
    short = {"duration": 6, "most": 2}
    write_collection(tmp_path, 32, **short)
    arguments = ["--annotations", "captions.csv", f"dataset.features.encoder={resnet}"]
    card = densecue_json(capsys, "prepare", "videos", *arguments, "--workers", 0)["card"]
    settings = {"dataset": card, "dataset.text_encoder.sentence_model": sentence_model}
    settings["train.epochs"] = 40
    _, bundle = train(make_job("mccl-own", tmp_path / "runs", settings))
    unseen = write_collection(tmp_path / "new", 8, seed=1, **short)
    found = densecue_json(capsys, "caption", "new", "--model", bundle)["results"]
    # So few videos teach what happens, but hardly when. By chance, half of the sentences are true.
    are_true = [
        [sentence in {e.sentence for e in truth} for sentence in sentences(found[Path(name).stem])]
        for name, truth in unseen.items()
    ]
    assert all(are_true), "a video has no event"
    assert np.concatenate(are_true).mean() > 0.75


@pytest.fixture(scope="module")
def folder(tmp_path_factory, resnet, sentence_model):
    folder = tmp_path_factory.mktemp("walkthrough")
    write_collection(folder, VIDEOS)
    (folder / "videos" / "unannotated.mp4").touch()
    for command in (
        f"prepare videos --annotations captions.csv dataset.features.encoder={resnet}",
        "train mccl-own dataset=runs/datasets/videos/videos.yaml",
    ):
        _, progress = run_json(shlex.split(command), folder)
        assert "Ray Data runs" in progress or command.startswith("train")
    return folder


@pytest.fixture(scope="module")
def unseen(folder):
    rng = np.random.default_rng(1)
    (folder / "unseen").mkdir()
    stories = {f"new-{number:02}": story(rng) for number in range(UNSEEN)}
    for name, events in stories.items():
        render(folder / "unseen" / f"{name}.mp4", events, rng)
    return stories


@pytest.fixture(scope="module")
def captions(folder, unseen):
    result, progress = run_json(["caption", "unseen", "--model", MODEL], folder)
    assert "Ray Data runs" in progress
    return result["results"]


def sentences(events):
    return [event["sentence"] for event in events]


@pytest.mark.long
def test_unseen_videos_come_out_right(captions, unseen):
    right = sum(is_right(captions[name], truth) for name, truth in unseen.items())
    print(f"{right} of {UNSEEN} have every sentence right, and every time within a second")
    assert right >= 0.75 * UNSEEN


@pytest.mark.long
def test_one_video_needs_no_ray_from_the_command_or_python(folder, captions):
    command = ["caption", "unseen/new-00.mp4", "--model", MODEL, "--format", "vtt"]
    assert "Ray" not in run_json(command, folder)[1]
    written = read_subtitles(folder / "runs" / "captions" / "new-00.vtt")
    assert [event.sentence for event in written] == sentences(captions["new-00"])
    code = (
        f"import sys, densecue; events = densecue.load({MODEL!r}).caption('unseen/new-00.mp4');"
        "assert 'ray' not in sys.modules; print(*(e.sentence for e in events), sep='|')"
    )
    result = run([sys.executable, "-c", code], folder)
    assert result.stdout.strip().split("|") == sentences(captions["new-00"]), result.stderr


@pytest.mark.long
def test_mlflow_serves_a_videos_content_and_opens_no_path(folder, captions):
    clip = folder / "unseen" / "new-00.mp4"
    row = {"video": base64.b64encode(clip.read_bytes()).decode()}
    features = np.load(next(folder.glob("runs/datasets/videos/features-*/clip-00.npy"))).tolist()
    requests = [
        *({form: [row]} for form in ("inputs", "instances", "dataframe_records")),
        {"inputs": [{"features": features, "duration": 120}]},
        {"inputs": [{"video": str(clip)}]},
    ]
    (folder / "requests.json").write_text(json.dumps(requests))
    serve = [BIN / "mlflow", "models", "serve", "-m", MODEL, "--env-manager", "local"]
    result = run(
        [sys.executable, Path(__file__).with_name("ask_server.py"), "requests.json", *serve],
        folder,
        MLFLOW_TRACKING_URI="sqlite:///runs/mlflow.db",
        MLFLOW_DISABLE_TELEMETRY="true",
        PYTHONPATH="",
    )
    assert result.returncode == 0, result.stderr
    *videos, from_features, from_path = json.loads(result.stdout)
    for status, answer in videos:
        assert status == 200, answer
        assert sentences(answer["predictions"][0]) == sentences(captions["new-00"])
    assert from_features[1]["predictions"][0][-1]["timestamp"][1] > 100
    assert from_path[0] == 400
    assert from_path[1]["message"].startswith("video must be the file's content")


@pytest.mark.long
def test_real_videos_go_through_extraction_speech_and_captioning(
    folder, real_data, resnet, whisper
):
    speech = [
        "dataset.videos.speech=[embedded, whisper]",
        f"dataset.videos.whisper_model={whisper}",
    ]
    arguments = ["prepare", real_data / "videos", "dataset.name=real", *speech]
    features = Path(
        run_json([*arguments, f"dataset.features.encoder={resnet}"], folder)[0]["features_folder"]
    )
    result = run([*DENSECUE, "caption", real_data / "videos", "--model", MODEL, "--json"], folder)
    found = json.loads(result.stdout)["results"]
    heard = {}
    for name, seconds in {"nasa_13013": 13, "sintel_trailer": 52, "tears_of_steel": 71}.items():
        record = json.loads((features / "records" / f"{name}.json").read_text())
        heard[name] = record["speech_source"], " ".join(s["sentence"] for s in record["speech"])
        assert round(record["duration"]) == seconds
        assert np.load(features / f"{name}.npy").shape == (seconds, 512)
        # The sentences are about shapes, as that is all this model knows.
        ends = [event["timestamp"][1] for event in found[name]]
        assert 0.8 * seconds < max(ends) <= record["duration"]
    assert (heard["nasa_13013"][0], heard["sintel_trailer"][0]) == ("embedded", "whisper")
    assert "Goddard" in heard["nasa_13013"][1]
    assert "searching for someone" in heard["sintel_trailer"][1]
    # A loud battle, for which Whisper must not make up a text.
    assert len(heard["tears_of_steel"][1].split()) < 10
