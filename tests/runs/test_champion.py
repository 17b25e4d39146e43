"""Which of two trained models the alias should name, by their scores on the same new videos."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml

from densecue.data.shards import Shards
from densecue.inference.bundle import Bundle
from densecue.runs.champion import challenge, objectives
from tests.local import make_job, train

pytestmark = pytest.mark.slow

QUICK = {"validation.metrics": ["cider"], "validation.every": 99, "decoding.fit": False}
QUICK |= {"validation.tuning_share": 0.15}
DATA = {"dataset.generator.train_videos": 120, "dataset.generator.val_videos": 24}
TRY = {"dataset.max_videos": 20, "train.epochs": 1, "train.lr": 1e-6}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    output = tmp_path_factory.mktemp("champion")

    def model(name, settings):
        job = make_job("framewise-demo", output, QUICK | settings, name)
        return Bundle.open(train(job)[1]), Shards.open(job.shards)

    return model


@pytest.fixture(scope="module")
def full(trained):
    return trained("full", DATA)


@pytest.fixture(scope="module")
def small_try(trained):
    return trained("try", DATA | TRY)


def verdict(new, holder, score=objectives):
    return challenge(new[0], holder[0], "version 1", new[1], score)


def compared(new, holder):
    """The ids that the two are scored on, by split."""
    asked = {}
    verdict(new, holder, lambda bundles, shards, videos: asked.update(videos) or [0.0, 0.0])
    return asked


def ids(model, split):
    return {video.id for video, _ in model[1].records(split)}


def unscored(*arguments):
    pytest.fail("the models were scored")


def copied_card(model, folder):
    """A card for a copy of the model's data, which the test may change."""
    card = model[0].recipe.dataset
    shutil.copytree(card.root, folder)
    values = card.to_json() | {"generator": None, "root": str(folder)}
    (folder / "card.yaml").write_text(yaml.safe_dump(values))
    return {"dataset": str(folder / "card.yaml")}


def test_the_full_run_beats_a_small_try_whichever_comes_first(full, small_try):
    later, earlier = verdict(full, small_try), verdict(small_try, full)
    assert (later.wins, earlier.wins) == (True, False)
    assert "beats the" in later.reason
    assert "is below the" in earlier.reason


def test_no_video_that_either_trained_on_is_scored(full, small_try):
    new_to_both = ids(full, "tuning") - ids(small_try, "train")
    assert compared(full, small_try) == {"tuning": new_to_both, "val": ids(full, "val")}
    swapped = replace(full[0], videos=small_try[0].videos), full[1]
    everything = replace(full[0].videos, trained_on=full[0].videos.chosen_on)
    assert compared(swapped, (replace(full[0], videos=everything), None)).keys() == {"val"}


def test_the_score_is_the_one_that_training_recorded(full):
    bundle, shards = full
    (score,) = objectives([bundle.folder], shards, {"tuning": ids(full, "tuning")})
    assert score == pytest.approx(bundle.training["objective"])


def test_a_model_of_corrected_captions_is_judged_by_them(trained, full, tmp_path):
    card = copied_card(full, tmp_path / "data")
    for split in ("train", "val"):
        file = tmp_path / f"data/{split}.json"
        videos = json.loads(file.read_text())
        for video in videos.values():
            video["sentences"] = [sentence[::-1].strip(".") for sentence in video["sentences"]]
        file.write_text(json.dumps(videos))
    corrected = trained("corrected", card)
    assert "beats the" in verdict(corrected, full).reason
    assert "beats the" in verdict(full, corrected).reason


def test_the_newer_wins_a_tie(full):
    tie = verdict(full, full)
    assert tie.wins
    assert tie.reason.endswith("and it is newer")


def test_the_newer_wins_where_no_video_is_new_to_both(trained, full, tmp_path):
    card = copied_card(full, tmp_path / "data")
    seen = json.loads((tmp_path / "data/train.json").read_text())
    seen = [(id_, video) for id_, video in seen.items() if id_ in ids(full, "train")]
    (tmp_path / "data/train.json").write_text(json.dumps(dict(seen[:10])))
    (tmp_path / "data/val.json").write_text(json.dumps(dict(seen[10:14])))
    result = verdict(trained("resplit", card | TRY), full, unscored)
    assert result.wins
    assert result.reason.startswith("it is newer, and none of its held-out videos")


@pytest.mark.parametrize(
    ("name", "value"), [("width", 32), ("encoder", "another"), ("normalized", False), ("fps", 7)]
)
def test_a_model_for_other_features_leaves_the_alias(full, name, value):
    new = replace(full[0], features=full[0].features | {name: value}), full[1]
    result = verdict(new, full, unscored)
    assert not result.wins
    assert result.reason.startswith(f"its features' {name} is {value}, but version 1 takes")


def test_other_features_are_noticed_where_the_card_does_not_say(trained, full, tmp_path):
    card = copied_card(full, tmp_path / "data")
    for file in Path(tmp_path, "data/features").glob("*.npy"):
        np.save(file, np.load(file)[:, ::-1])
    result = verdict(trained("other", card | TRY), full, unscored)
    assert not result.wins
    assert "not those that version 1 has for the same videos" in result.reason


def test_a_holder_with_no_record_is_known_by_its_shards_or_else_met_on_val(full, small_try):
    released = replace(small_try[0], videos=None)
    assert compared(full, (released, None)) == compared(full, small_try)
    lost = replace(released, training=released.training | {"data_fingerprint": "gone"}), None
    assert compared(full, lost) == {"val": ids(full, "val")}
    assert "does not record its training videos" in verdict(full, lost).reason
