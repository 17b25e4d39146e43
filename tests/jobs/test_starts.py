"""A model records the videos that it has seen, and no later score is taken on them."""

import json
import shutil

import numpy as np
import pytest

from densecue import InputError
from densecue.data.seen import VideoMark, VideoSet
from densecue.families import load_recipe
from densecue.inference.bundle import Bundle
from densecue.jobs.checks import Preflight
from tests.local import make_job, train

QUICK = {"train.epochs": 1, "model.width": 8, "model.layers": 1, "validation.objective": "f1"}
TUNED = {"validation.tuning_share": 0.25}
VAL = range(100, 104)


def frames(number, seed=0):
    rng = np.random.default_rng([seed, number])
    return (rng.normal(size=16) + 0.3 * rng.normal(size=(20, 16))).astype(np.float32)


def card(folder, training, val=VAL, seed=0, spelling="v{}"):
    folder.mkdir()
    video = {"duration": 20, "timestamps": [[2, 12]], "sentences": ["wash the leek"]}
    for split, numbers in (("train", training), ("val", val)):
        videos = {spelling.format(number): video for number in numbers}
        (folder / f"{split}.json").write_text(json.dumps(videos))
    np.savez(folder / "f.npz", **{spelling.format(n): frames(n, seed) for n in [*training, *val]})
    splits = {"train": "train.json", "val": "val.json"}
    content = {"name": "clips", "splits": splits, "features": {"path": "f.npz"}}
    (folder / "card.yaml").write_text(json.dumps(content))
    return {"dataset": str(folder / "card.yaml")}


def trained(output, data, settings, folder, start=None):
    job = make_job("framewise-demo", output, data | QUICK | settings, folder, start)
    return Bundle.open(train(job)[1])


def chosen_on(model, video_id):
    return VideoMark.of(video_id, 20) in model.videos.chosen_on


@pytest.fixture(scope="module")
def models(shared_output, tmp_path_factory):
    """Of the videos 0 to 11: with three held out, on them all, and selected on `val`."""
    root = tmp_path_factory.mktemp("models")
    data = card(root / "data", range(12))
    ways = {"tuned": TUNED, "whole": {}, "paper": {"validation.select_on_report": True}}
    return {name: trained(shared_output, data, way, root / name) for name, way in ways.items()}


def fine_tuning(output, start, data, settings):
    """The ids of its training and tuning videos, if the checks let it start."""
    recipe = load_recipe("framewise-demo", data, QUICK, settings, {"init_from": str(start.folder)})
    shards = Preflight(output).check([recipe]).shards
    splits = ["train", recipe.validation.selection_split]
    return [{video.id for video, _ in shards.records(split)} for split in splits]


@pytest.mark.parametrize(
    ("other", "is_same"),
    [
        (("monday/dQw4w9WgXcQ", 20), True),
        (("v_dQw4w9WgXcQ.mkv", 20.6), True),
        (("C:\\films\\monday\\0_dQw4w9WgXcQ", None), True),
        (("dQw4w9WgXcQ", 20, 3 * frames(0)[::2]), True),
        (("renamed", 400, frames(0)), True),
        (("tuesday/dQw4w9WgXcQ", 20), False),
        (("dQw4w9WgXcQ", 35), False),
        (("dQw4w9WgXcQ", 20, frames(1)), False),
        (("other", 20), False),
    ],
)
def test_a_video_is_known_in_any_spelling_and_a_namesake_is_not(other, is_same):
    known = VideoSet([VideoMark.of("monday/dQw4w9WgXcQ.mp4", 20, frames(0))])
    assert (VideoMark.of(*other) in known) is is_same


def test_blank_features_are_nobodys_own():
    blank = np.zeros((5, 1))
    assert VideoMark.of("a", 5, blank) not in VideoSet([VideoMark.of("b", 5, blank)])


def test_stored_marks_are_made_alike_by_every_release():
    mark = VideoMark.of("day/v_a.mp4", 2, np.array([[1, 2, 4], [3, 2, 0]]))
    assert mark == ("ca978112ca1bbdca/944c27e5b97ab779", 2, "2efe5638bcd781b0", 3, "7f7f7f")


def test_a_bundle_tells_training_from_tuning_videos_and_names_none(models):
    model = models["tuned"]
    uses = [(model.trained_on(f"v{n}", 20), chosen_on(model, f"v{n}")) for n in range(12)]
    assert sorted(uses) == [(False, True)] * 3 + [(True, False)] * 9
    assert model.trained_on("v100", 20) is False
    assert [chosen_on(m, "v100") for m in models.values()] == [False, False, True]
    assert "v1" not in (model.folder / "videos.json").read_text()


def test_a_model_inherits_the_videos_of_its_start(shared_output, models, tmp_path):
    data = card(tmp_path / "data", range(20, 24))
    later = trained(shared_output, data, {}, tmp_path / "run", models["whole"].folder)
    assert [later.trained_on(f"v{n}", 20) for n in (0, 20, 30)] == [True, True, False]


def test_more_videos_are_tuned_on_none_that_the_start_trained_on(shared_output, models, tmp_path):
    start, data = models["tuned"], card(tmp_path / "data", range(20), spelling="v_v{}")
    training, tuning = fine_tuning(shared_output, start, data, TUNED)
    assert (len(training), len(tuning)) == (15, 5)
    assert not any(start.trained_on(id_, 20) for id_ in tuning)
    assert sum(chosen_on(start, id_) for id_ in tuning) == 3


def test_half_of_the_new_videos_are_left_to_train_on(shared_output, models, tmp_path):
    data = card(tmp_path / "data", range(18))
    _, tuning = fine_tuning(shared_output, models["whole"], data, TUNED)
    assert len(tuning) == 3
    assert tuning < {f"v{n}" for n in range(12, 18)}


@pytest.mark.parametrize(
    ("model", "val", "settings", "cause"),
    [
        ("whole", VAL, TUNED, "too many of the training videos"),
        ("whole", [0, 100], {}, "has trained on 1 of the 2 videos of val, such as v0"),
        ("paper", VAL, {}, "was chosen by its scores on 4 of the 4 videos of val"),
    ],
)
def test_a_start_that_has_seen_the_answers_is_refused(
    shared_output, models, tmp_path, model, val, settings, cause
):
    data = card(tmp_path / "data", range(1, 13), val)
    with pytest.raises(InputError, match=rf"{cause}.*allow=\[seen_videos\]"):
        fine_tuning(shared_output, models[model], data, settings)
    assert fine_tuning(shared_output, models[model], data, settings | {"allow": ["seen_videos"]})


def test_other_videos_with_the_same_ids_and_durations_are_new(shared_output, models, tmp_path):
    data = card(tmp_path / "data", range(4, 16), val=range(4), seed=1)
    training, tuning = fine_tuning(shared_output, models["whole"], data, TUNED)
    assert (len(training), len(tuning)) == (9, 3)


def test_a_model_that_records_no_videos_is_judged_by_its_shards(shared_output, models, tmp_path):
    folder = shutil.copytree(models["whole"].folder, tmp_path / "old")
    (folder / "videos.json").unlink()
    old, data = Bundle.open(folder), card(tmp_path / "data", range(1, 13), val=[0, 100])
    assert old.trained_on("v0", 20) is None
    with pytest.raises(InputError, match="has trained on 1 of the 2 videos"):
        fine_tuning(shared_output, old, data, {})
    with pytest.raises(InputError, match="does not record on which videos"):
        fine_tuning(tmp_path / "elsewhere", old, data, {})
    assert fine_tuning(tmp_path / "elsewhere", old, data, {"dataset.name": "other"})


def test_a_chain_of_starts_hides_no_video(shared_output, models, tmp_path):
    first = {"init_from": str(models["whole"].folder)}
    data = card(tmp_path / "middle", range(20, 24))
    middle = trained(shared_output, data, first, tmp_path / "run", models["whole"].folder)
    data = card(tmp_path / "last", range(30, 34), val=[0, 20, 100])
    with pytest.raises(InputError, match="has trained on 2 of the 3 videos"):
        fine_tuning(shared_output, middle, data, {})
    (middle.folder / "videos.json").unlink()
    with pytest.raises(InputError, match="has trained on 2 of the 3 videos"):
        fine_tuning(shared_output, middle, data, {})


def test_a_search_is_tuned_on_no_video_that_any_of_its_starts_trained_on(
    shared_output, models, tmp_path
):
    data = card(tmp_path / "data", range(24))
    starts = [{}, {"init_from": str(models["whole"].folder)}]
    recipes = [load_recipe("framewise-demo", data, QUICK, TUNED, start) for start in starts]
    shards = Preflight(shared_output).check(recipes).shards
    assert [int(video.id[1:]) >= 12 for video, _ in shards.records("tuning")] == [True] * 6


def test_another_encoders_features_hide_no_video(shared_output, tmp_path):
    data = card(tmp_path / "first", range(4)) | {"dataset.features.encoder": "one"}
    start = trained(shared_output, data, {}, tmp_path / "run")
    data = card(tmp_path / "second", range(4, 8), val=[0, 100], seed=1)
    other = {"dataset.features.encoder": "another", "allow": ["other_features"]}
    with pytest.raises(InputError, match=r"on 1 of the 2 .*allow=\[other_features,seen_videos\]"):
        fine_tuning(shared_output, start, data, other)


@pytest.mark.parametrize(
    ("features", "cause"),
    [({"encoder": "timm/a"}, "encoder is timm/a"), ({"normalized": True}, "normalized is True")],
)
def test_a_released_checkpoint_takes_its_own_features(shared_output, tmp_path, features, cause):
    (tmp_path / "released.pth").touch()
    data = card(tmp_path / "data", range(4))
    start = {"init_from": str(tmp_path / "released.pth"), "allow": ["no_speech"]}
    Preflight(shared_output).check([load_recipe("sali4vid-demo-stage1", data, start)])
    other = load_recipe("sali4vid-demo-stage1", data, start, {"dataset.features": features})
    with pytest.raises(InputError, match=f"{cause}.*other_features"):
        Preflight(shared_output).check([other])
