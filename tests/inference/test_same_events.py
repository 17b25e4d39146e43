"""`caption`, `evaluate` and Python give one video the same events."""

import json
import shutil
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

import densecue
from densecue import Event
from densecue.cli import main
from densecue.config.card import load_card
from densecue.data.prepare import prepare_shards
from densecue.formats.predictions import read_predictions
from densecue.inference.bundle import Bundle
from densecue.inference.windows import WindowSize, cuts_any, join, windows
from densecue.schema import Video
from tests.local import densecue_json

NO_SPEECH = "trained with speech and gets none"


@pytest.fixture
def card(shared_output, tmp_path, monkeypatch):
    """A long video between two short ones, in subfolders. No duration fits the frame rate."""
    monkeypatch.chdir(tmp_path)
    records = prepare_shards(load_card("demo"), shared_output).records("val")
    first, *middle, last = (video.features for video, _ in islice(records, 7))
    annotations = {}
    for name, features in {"a": first, "long": np.concatenate(middle), "z": last}.items():
        (tmp_path / "features" / name).mkdir(parents=True)
        np.save(tmp_path / "features" / name / f"{name}.npy", features)
        annotations[f"v_{name}"] = {
            "duration": 1.05 * len(features),
            "timestamps": [[len(name), len(features) / 2]],
            "sentences": [f"a cook stirs soup {name}"],
        }
    np.savez(tmp_path / "all.npz", **{f.stem: np.load(f) for f in tmp_path.rglob("*.npy")})
    (tmp_path / "val.json").write_text(json.dumps(annotations))
    for name, path in {"card": "all.npz", "nested": "features"}.items():
        values = {"splits": {"train": "absent.json", "val": "val.json"}, "features": {"path": path}}
        (tmp_path / f"{name}.yaml").write_text(json.dumps(values))
    return tmp_path / "card.yaml"


def assert_same(found, expected):
    assert [e.sentence for e in found] == [e.sentence for e in expected]
    times = [[(e.start, e.end) for e in events] for events in (found, expected)]
    np.testing.assert_allclose(*times, atol=1e-3)


def test_caption_evaluate_and_python_agree_with_and_without_windows(card, trained_mccl, capsys):
    bundle, counts = trained_mccl[1], []
    model, features = densecue.load(bundle), np.load("all.npz")["long"]
    for flags in ([], ["--no-windows"]):
        options = [f"dataset={card}", "--metrics", "f1", "--predictions", "scored.json", *flags]
        densecue_json(capsys, "evaluate", bundle, *options)
        scored = read_predictions(card.with_name("scored.json"))
        for given in (card, "nested.yaml", "features"):
            densecue_json(capsys, "caption", given, "--model", bundle, "--to", "all.json", *flags)
            served = read_predictions(card.with_name("all.json"))
            assert sorted(served) == ["a", "long", "z"]
            for name, events in served.items():
                assert_same(events, scored[f"v_{name}"])
        in_python = model.caption(features, 1.05 * len(features), windows=not flags)
        assert_same(in_python, scored["v_long"])
        counts.append(len(in_python))
    assert counts[0] > counts[1]


def test_a_job_can_tell_that_its_reporting_split_has_a_long_video(
    card, trained_mccl, shared_output, tmp_path
):
    recipe = Bundle.open(trained_mccl[1]).recipe
    demo = prepare_shards(load_card("demo"), shared_output)
    own = prepare_shards(load_card(str(card), {"splits.train": None}), tmp_path)
    own = replace(own, manifest={**own.manifest, "features": demo.feature_recipe})
    assert cuts_any(recipe, own)
    assert not cuts_any(recipe, demo)


@pytest.mark.parametrize(
    ("trained", "frames", "expected"),
    [
        ({"fps": 1}, 1000, 40),
        ({"fps": 1}, 100, 40),
        ({"fps": 1}, 80, None),
        ({"fps": None, "long_frames": 100}, 100, None),
        ({"fps": None, "long_frames": 100}, 5000, 200),
        ({"fps": None}, 100, 32),
    ],
)
def test_a_window_has_as_many_frames_as_a_long_training_video(trained, frames, expected):
    size = WindowSize.of({"long_duration": 40, **trained})
    assert size.cuts(1000, frames) == (expected is not None)
    if expected:
        parts = windows(Video("v", 1000, np.zeros((frames, 1))), size.seconds, size.frames)
        assert {len(part.video.features) for part in parts} == {expected}


def test_sparse_features_of_a_long_video_are_seen_whole(card, trained_mccl):
    model, features = densecue.load(trained_mccl[1]), np.load("all.npz")["a"]
    assert model.caption(features, 1000) == model.caption(features, 1000, windows=False)


def test_joined_events_keep_their_confidence():
    first, second, third = windows(Video("v", 40, np.zeros((40, 1))), 20)
    found = [
        (first, [Event(12, 20, "a", 0.3)]),
        (second, [Event(2, 12, "a", 0.8)]),
        (third, [Event(10, 20, "b", 0.5)]),
    ]
    assert [event.confidence for event in join(found, 40)] == [0.8, 0.5]


def test_the_duration_flag_serves_a_model_without_a_frame_rate(card, trained_mccl, capsys):
    bundle = shutil.copytree(trained_mccl[1], card.with_name("bundle"))
    index = json.loads((bundle / "bundle.json").read_text())
    index["features"]["fps"] = None
    (bundle / "bundle.json").write_text(json.dumps(index))
    np.save("new.npy", features := np.load("all.npz")["a"])
    card.with_name("clip.mp4").touch()
    command = ["caption", "--model", str(bundle), "--to", "new.json"]
    densecue_json(capsys, *command, "new.npy", "--duration", 77)
    expected = densecue.load(bundle).caption(features, 77)
    assert read_predictions(card.with_name("new.json")) == {"new": expected}
    for arguments, cause in [
        (["new.npy"], "give the duration: --duration"),
        (["new.npy", "--duration", "0"], "not a positive number"),
        (["all.npz", "--duration", "9"], "that of one video, and there are 3"),
        (["clip.mp4", "--duration", "9"], "is for feature files"),
    ]:
        assert main([*command, *arguments]) == 2
        assert cause in capsys.readouterr().err


def test_a_model_that_ignores_speech_does_not_miss_it(card, trained_mccl, capsys):
    assert Bundle.open(trained_mccl[1]).features["trained_with_speech"]
    assert main(["caption", str(card), "--model", str(trained_mccl[1])]) == 0
    assert NO_SPEECH not in capsys.readouterr().err


def test_a_cards_suffix_picks_and_names_the_feature_files(card, trained_mccl, capsys):
    command = ["--model", trained_mccl[1], "--to", "all.json"]
    expected = densecue_json(capsys, "caption", "nested.yaml", *command)["results"]
    for file in list(card.parent.rglob("*.npy")):
        np.save(file.with_stem(f"{file.stem}_fps"), np.ones(1))
        file.rename(file.with_stem(f"{file.stem}_clip"))
    values = json.loads(card.with_name("nested.yaml").read_text())
    values["features"]["suffix"] = "_clip"
    card.with_name("nested.yaml").write_text(json.dumps(values))
    for given in ("nested.yaml", "features"):
        assert densecue_json(capsys, "caption", given, *command)["results"] == expected
