"""Ids match by one rule in training and in scoring, and a card's encoders match each other."""

import numpy as np
import pytest

import densecue
from densecue import Event, InputError
from densecue.config.card import load_card
from densecue.data.features import open_features
from densecue.data.prepare import prepare_shards
from densecue.identifiers import IdIndex
from tests.data.commands import run
from tests.data.folders import video, write_dataset

EVENT = video(4, (0, 4, "x"))
ONES = np.ones((4, 2))


def trained_ids(folder, ids, stored, **settings):
    card = write_dataset(folder, dict.fromkeys(ids, EVENT), {"z": EVENT}, {}, **settings)
    np.savez(folder / "f.npz", **dict.fromkeys([*stored, "z"], ONES))
    features = card.features.model_copy(update={"path": "f.npz"})
    shards = prepare_shards(card.model_copy(update={"features": features}), folder)
    return [item.id for item, _ in shards.records("train")]


@pytest.mark.parametrize(
    "pair",
    [
        ("clip.mts", "clip"),
        ("clip.MXF", "v_clip"),
        ("caf\u00e9.mp4", "cafe\u0301"),
        ("0_-IXKOGg_Vos", "-IXKOGg_Vos"),
        ("videos/a.mp4", "a"),
        ("C:\\data\\day 1\\a.mp4", "./day 1/a"),
        ("a.mkv", "a.mp4"),
        ("Leek soup [AAAAAAAAAAA].mp4", "v_AAAAAAAAAAA"),
    ],
    ids=ascii,
)
def test_training_and_scoring_match_the_same_ids_either_way(tmp_path, pair):
    events = [Event(0, 4, "x")]
    for number, (first, second) in enumerate([pair, pair[::-1]]):
        assert trained_ids(tmp_path / str(number), [first], [second]) == [first]
        assert densecue.score({first: events}, {second: events}, metrics="f1").values["f1"] == 100


@pytest.mark.parametrize(
    ("video_id", "known", "found"),
    [
        ("videos/monday/a.mp4", ["a", "monday/a", "tuesday/a"], "monday/a"),
        ("v_a", ["a", "old/a"], "a"),
        ("monday/a", ["tuesday/a"], None),
        ("1_-IXKOGg_Vos", ["0_-IXKOGg_Vos"], None),
        ("videos/", ["a/"], None),
    ],
)
def test_the_closest_path_wins(video_id, known, found):
    assert IdIndex(known).match(video_id) == found


def test_two_paths_do_not_share_one_videos_features(tmp_path):
    with pytest.raises(InputError, match=r"monday/a\.mp4 and tuesday/a\.mp4 both mean a in"):
        trained_ids(tmp_path, ["monday/a.mp4", "tuesday/a.mp4"], ["a"])


def test_feature_folders_may_have_subfolders(tmp_path):
    files = {"a": "a", "train/b": "b", "train/c": "train/c", "val/deep/c": "val/deep/c"}
    for number, name in enumerate([*files, ".cache/d"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / name, ONES * number)
    source = open_features(tmp_path)
    assert {id_: source.read(id_)[0, 0] for id_ in source.ids} == {
        id_: number for number, id_ in enumerate(files.values())
    }
    with pytest.raises(InputError, match="could be train/c or val/deep/c"):
        IdIndex(source.ids).match("c")


@pytest.mark.parametrize(
    ("encoder", "kind", "warning"),
    [
        ("ViT-L-14/laion2b_s32b_b82k", "open_clip", "does not belong to the features"),
        ("timm/vit_base_patch32_clip_224.openai", "open_clip", "will be refused"),
        ("ViT-L-14-quickgelu/openai", "open_clip", None),
        ("timm/vit_base_patch32_clip_224.openai", "aligned", None),
    ],
)
def test_encoders_that_do_not_fit_are_named(tmp_path, capsys, encoder, kind, warning):
    write_dataset(tmp_path, {"a": EVENT}, {"b": EVENT}, {"a": ONES, "b": ONES})
    settings = f"dataset.features.encoder={encoder}", f"dataset.text_encoder.kind={kind}"
    code, _, error = run(capsys, "prepare", tmp_path / "mine.yaml", *settings, "--output", tmp_path)
    assert code == 0
    assert error.count("Warning") == bool(warning)
    assert not warning or warning in error


@pytest.mark.parametrize("name", ["activitynet", "charades", "demo", "own", "vitt", "youcook2"])
def test_the_shipped_cards_have_no_mismatch(name):
    assert load_card(name).mismatches() == []
