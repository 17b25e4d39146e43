"""`caption` with the demo's model. Its videos go through a small CLIP with random weights."""

import base64
import json
import logging

import numpy as np
import pytest
import torch

import densecue
from densecue import Event, InputError
from densecue.cli import main
from densecue.config.card import load_card
from densecue.data.prepare import prepare_shards
from densecue.data.video_files import with_subtitles
from densecue.formats.predictions import read_predictions, srt, webvtt
from densecue.formats.subtitles import read_subtitles
from densecue.inference.bundle import Bundle
from densecue.inference.reader import Reader
from densecue.tracking.pyfunc import CaptioningModel
from tests.local import CPU, densecue_json
from tests.video.films import write_greys


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def arrays(shared_output):
    records = prepare_shards(load_card("demo"), shared_output).records("val")
    return {name: video.features for name, (video, _) in zip("abc", records, strict=False)}


@pytest.fixture
def features(arrays, tmp_path):
    (tmp_path / "features").mkdir()
    for name, array in arrays.items():
        np.save(tmp_path / "features" / f"{name}.npy", array)
    return tmp_path / "features"


@pytest.fixture
def caption(trained_mccl, capsys):
    def run(*arguments, model=trained_mccl[1], code=0):
        found = main(["caption", *map(str, arguments), "--model", str(model), "--json"])
        printed = capsys.readouterr()
        assert found == code, printed.err
        return json.loads(printed.out or "null"), printed.err

    return run


def plain(events):
    return [
        {"timestamp": [e.start, e.end], "sentence": e.sentence, "confidence": e.confidence}
        for e in events
    ]


def test_feature_files_give_what_python_gives_and_the_assumption_is_stated(
    caption, features, arrays, trained_mccl, tmp_path
):
    model = densecue.load(trained_mccl[1])
    expected = {name: model.caption(array) for name, array in arrays.items()}
    result, notes = caption(features, "--to", "all.json")
    assert read_predictions(tmp_path / "all.json") == expected
    assert result["results"] == {name: plain(events) for name, events in expected.items()}
    assert notes.count("Assuming the model's encoder (synthetic) and the model's 1 fps") == 1
    assert model.caption(features / "a.npy") == expected["a"]
    torch.save({"../a": torch.tensor(arrays["a"]), "b": torch.tensor(arrays["b"])}, "two.pth")
    for form in ("vtt", "srt"):
        files = caption("two.pth", "--format", form)[0]["files"]
        assert files[0] == str(tmp_path / "runs" / "captions" / f"..%2Fa.{form}")
        assert read_subtitles(tmp_path / files[1]) == tuple(
            Event(round(e.start, 3), round(e.end, 3), e.sentence) for e in expected["b"]
        )


def test_good_files_are_written_and_bad_ones_named(caption, features, tmp_path):
    np.save(features / "narrow.npy", np.ones((5, 63)))
    np.save(features / "nan.npy", np.full((5, 64), np.nan))
    (features / "cut.npy").write_text("x")
    error = caption(features, code=2)[1]
    for problem in ("narrow: its features are 63 wide", "nan: the features hold NaN", "cut.npy"):
        assert problem in error
    assert sorted(f.stem for f in (tmp_path / "runs" / "captions").glob("*.json")) == [
        "a",
        "b",
        "c",
    ]


@pytest.mark.parametrize(("field", "value"), [("encoder", "timm/other"), ("fps", 2)])
def test_a_card_or_manifest_that_names_other_features_is_refused(caption, features, field, value):
    described = {"encoder": "synthetic", "fps": 1, "normalized": True}
    card, manifest = features.parent / "card.yaml", features / "manifest.json"

    def check(file, content, source):
        file.write_text(json.dumps(content(described)))
        assert "Assuming" not in caption(features)[1]
        file.write_text(json.dumps(content({**described, field: value})))
        for given in (features, features / "a.npy", *([card] if file == card else [])):
            assert f"by its {source}: its features' {field} is {value}" in caption(given, code=2)[1]
        file.unlink()

    check(card, lambda values: {"splits": {"val": "val.json"}, "features": values}, "card")
    check(manifest, lambda values: {"format_version": 1, "extraction": values}, "manifest")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.mp4"], "absent.mp4 does not exist"),
        (["clip.mp4"], "cannot caption video files"),
        (["features", "--fps", "2"], "its features' fps is 2.0"),
        (["features", "--to", "all.vtt"], "cannot hold 3 videos"),
        (["clip.mp4", "--to", "clip.srt"], "is not overwritten"),
        (["clip.mp4", "--to", "a.srt", "--format", "vtt"], "does not go with"),
        (["features", "a.mp4"], "ids must differ"),
    ],
)
def test_wrong_requests_are_named(caption, features, tmp_path, arguments, cause):
    for name in ("clip.mp4", "clip.srt", "a.mp4"):
        (tmp_path / name).touch()
    assert cause in caption(*arguments, code=2)[1]


def test_a_video_gives_the_same_by_every_way_in(caption, bundle_with, tiny_clip, tmp_path, capsys):
    bundle = bundle_with(encoder=tiny_clip[0])
    (tmp_path / "clips").mkdir()
    clip = write_greys(tmp_path / "clips" / "clip.mp4", 20.4, rotation=90)
    write_greys(tmp_path / "clips" / "blink.mkv", 0.5, rate=10)
    printed = caption("clips", model=bundle)[0]
    results, notes = printed["results"], printed["notes"].get("clip")
    assert all(0 <= time <= 0.5 for event in results["blink"] for time in event["timestamp"])

    model, served = densecue.load(bundle), CaptioningModel(bundle)
    assert plain(model.caption(str(clip))) == results["clip"]
    assert plain(model.caption(clip.read_bytes())) == results["clip"]
    request = [{"video": np.array(base64.b64encode(clip.read_bytes()).decode())}]
    (answer,) = served.predict(request)
    assert [event.pop("notes", None) for event in answer] == [notes] * len(answer)
    assert answer == results["clip"]
    setting = f"dataset.features.encoder={tiny_clip[0]}"
    extracted = densecue_json(capsys, "prepare", "./clips", setting)["features_folder"]
    assert caption(extracted, model=bundle)[0]["results"] == results
    for field in ("video", "features"):
        with pytest.raises(InputError, match=r"Paths and URLs are not opened|not numbers"):
            served.predict([{field: str(clip)}])


def test_speech_is_read_only_for_a_model_that_was_trained_with_some(
    bundle_with, tiny_clip, tmp_path
):
    (tmp_path / "clip.vtt").write_text("WEBVTT\n\n00:01.000 --> 00:02.000\nHello\n")
    (clip,) = with_subtitles([write_greys(tmp_path / "clip.mp4", 3)])
    for trained, expected in [(True, (Event(1, 2, "Hello"),)), (False, None)]:
        bundle = Bundle.open(bundle_with(encoder=tiny_clip[0], trained_with_speech=trained))
        assert Reader(bundle, CPU).read(clip).speech == expected
        assert Reader(bundle, CPU, speech=["embedded"]).read(clip).speech is None


def test_one_sentence_repeated_is_warned_of(trained_mccl, arrays, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("densecue"), "propagate", True)
    monkeypatch.setattr(logging.getLogger("densecue"), "handlers", [])
    model = densecue.load(trained_mccl[1])
    varied = max(arrays.values(), key=lambda array: len(model.caption(array)))
    caplog.clear()
    event, *_ = model.caption(varied)
    assert not caplog.text
    model.caption(np.tile(varied[int(event.start + event.end) // 2], (200, 1)))
    assert "one sentence repeated" in caplog.text


def test_captions_stay_text_in_subtitles():
    events = [Event(3661.5, 3661.5, "<b>a</b> & {\\an8}\n\n0:00 --> b"), Event(0, 1, " ")]
    assert webvtt(events) == (
        "WEBVTT\n\n01:01:01.500 --> 01:01:01.501\n"
        "&lt;b&gt;a&lt;/b&gt; &amp; {\\an8} 0:00 --&gt; b\n"
    )
    assert srt(events) == (
        "1\n01:01:01,500 --> 01:01:01,501\n＜b＞a＜/b＞ & ｛＼an8｝ 0:00 --＞ b\n\n"
    )
