import json
import shutil

import numpy as np
import pytest
import torch

import densecue
from densecue import InputError
from densecue.config.card import load_card
from densecue.data.prepare import prepare_shards
from densecue.inference.evaluation import swap_features
from densecue.schema import Video


@pytest.fixture(scope="module")
def captioner(trained_mccl):
    return densecue.load(trained_mccl[1])


@pytest.fixture(scope="module")
def videos(shared_output):
    return [video for video, _ in prepare_shards(load_card("demo"), shared_output).records("val")]


def test_a_prediction_does_not_depend_on_its_batch_neighbours(captioner, videos):
    together = dict(captioner.predict(videos))
    assert len({len(events) for events in together.values()}) > 1
    for video in videos[:16]:
        alone = captioner.caption(video.features, video.duration)
        assert [e.sentence for e in alone] == [e.sentence for e in together[video.id]]
        times = [[(e.start, e.end) for e in events] for events in (alone, together[video.id])]
        np.testing.assert_allclose(*times, atol=1e-3)


def test_features_may_be_lists_or_tensors_and_the_duration_follows_the_rate(captioner, videos):
    features = videos[0].features
    expected = captioner.caption(features, len(features))
    assert captioner.caption(features.tolist()) == expected
    assert captioner.caption(torch.tensor(features, requires_grad=True)) == expected
    (first, *_) = captioner.caption(features[:1], 0.5)
    assert 0 <= first.start <= first.end <= 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"features": np.ones((5, 63))}, "63 wide, but the model's are 64"),
        ({"features": np.ones((0, 64))}, r"shape \(0, 64\)"),
        ({"features": np.full((5, 64), np.inf)}, "NaN or infinity"),
        ({"features": [[1], [1, 2]]}, "not a rectangular array"),
        ({"duration": -1}, "not a positive number"),
        ({"duration": "5"}, "not a positive number"),
        ({"speech": ["hello"]}, "not an Event"),
        ({"segments": [(0, 1)]}, "finds its own segments"),
    ],
)
def test_wrong_input_is_named(captioner, arguments, message):
    with pytest.raises(InputError, match=message):
        captioner.caption(**{"features": np.ones((5, 64)), **arguments})


def test_a_bundle_is_safetensors_and_json_and_can_move(trained_mccl, captioner, videos, tmp_path):
    moved = shutil.copytree(trained_mccl[1], tmp_path / "moved")
    assert {f.suffix for f in moved.rglob("*") if f.is_file()} == {".json", ".safetensors"}
    index = json.loads((moved / "bundle.json").read_text())
    recipe = {"encoder": "synthetic", "width": 64, "fps": 1, "normalized": True}
    recipe |= {"long_duration": 40, "trained_with_speech": True}
    assert {name: index["features"][name] for name in recipe} == recipe
    index["recipe"]["dataset"]["root"] = "/gone/generated/demo"
    (moved / "bundle.json").write_text(json.dumps(index))
    features = videos[0].features
    assert densecue.load(moved).caption(features) == captioner.caption(features)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("bundle.json", None, "not a model bundle"),
        ("bundle.json", '{"format_version": 2}', "Upgrade densecue"),
        ("bundle.json", '{"format_version": 1}', "is damaged"),
        ("model.safetensors", "cut", "cannot read"),
        ("assets/statistics.safetensors", "cut", "cannot read"),
        ("assets/store.safetensors", None, "cannot read"),
    ],
)
def test_a_damaged_bundle_is_named(trained_mccl, tmp_path, file, content, message):
    bundle = shutil.copytree(trained_mccl[1], tmp_path / "bundle")
    (bundle / file).unlink()
    if content:
        (bundle / file).write_text(content)
    with pytest.raises(InputError, match=message):
        densecue.load(bundle).caption(np.ones((5, 64)))


@pytest.mark.parametrize("count", [2, 3, 256, 257, 258])
def test_swapping_gives_every_video_anothers_features(count):
    records = [(Video(str(n), n + 1, np.array([[n]])), ()) for n in range(count)]
    swapped = [video for video, _ in swap_features(records)]
    assert [(video.id, video.duration) for video in swapped] == [
        (str(n), n + 1) for n in range(count)
    ]
    donors = [video.features.item() for video in swapped]
    assert sorted(donors) == list(range(count))
    assert all(donor != own for own, donor in enumerate(donors))
