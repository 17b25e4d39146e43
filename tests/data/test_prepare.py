import json
import os

import numpy as np
import pytest
import torch

from densecue import Event, InputError
from densecue.config.card import load_card
from densecue.data.input_checks import checked_speech, other_language, repeats_annotations
from densecue.data.prepare import prepare_shards
from densecue.data.shards import Shards
from densecue.data.splits import training_events
from densecue.formats.annotations import read_annotations, read_speech
from densecue.identifiers import pair_ids
from tests.data.folders import video, write_dataset, write_generated_features
from tests.local import densecue_json

TRAIN = {
    "v_a": video(10, (6, 14, "late\n one"), (-1, 2, "early"), (3, 3, "empty"), (11, 12, "after")),
    "b": video(4, (0, 4, "whole"), (1, 2, " ")),
    "c": video(4, (3, 1, "reversed")),
}
VAL = {"d": video(5, (4, 9, "past the end"), (2, 2, "empty")), "e": video(3, (0, 1, "x"))}
FEATURES = {
    name: np.arange(frames * 3, dtype=np.float32).reshape(frames, 3) + frames
    for name, frames in zip("abcde", (10, 4, 4, 5, 3), strict=True)
}


def prepared(tmp_path, train=TRAIN, val=VAL, features=FEATURES, **settings):
    card = write_dataset(tmp_path / "data", train, val, features, **settings)
    return prepare_shards(card, tmp_path / "out")


def test_training_events_are_cleaned_and_every_change_is_counted(tmp_path):
    shards = prepared(tmp_path)
    cleaned = {v.id: training_events(events, v.duration) for v, events in shards.records("train")}
    assert cleaned == {
        "v_a": (Event(0, 2, "early"), Event(6, 10, "late one")),
        "b": (Event(0, 4, "whole"),),
    }
    assert shards.split("train")["counts"] == {
        "events clipped to the video": 2,
        "events dropped: empty or reversed span": 2,
        "events dropped: no caption": 1,
        "events dropped: outside the video": 1,
        "videos dropped: no usable event": 1,
    }
    assert "2 events clipped to the video" in shards.describe()


def test_references_and_features_come_back_as_given(tmp_path):
    shards = prepared(tmp_path)
    (references,) = shards.references("val")
    assert references["d"] == (Event(4, 9, "past the end"), Event(2, 2, "empty"))
    for item, _ in shards.records("val"):
        np.testing.assert_array_equal(item.features, FEATURES[item.id])


def test_one_pth_file_gives_what_the_folder_gives(tmp_path):
    from_folder = prepared(tmp_path)
    torch.save({k: torch.from_numpy(v) for k, v in FEATURES.items()}, tmp_path / "data/all.pth")
    from_file = prepared(tmp_path, **{"features.path": "all.pth"})
    assert from_file.folder != from_folder.folder
    assert from_file.fingerprint == from_folder.fingerprint


class Payload:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_feature_files_cannot_run_code(tmp_path):
    payload = Payload(tmp_path / "ran")
    with pytest.raises(InputError, match=r"b\.npy is not a readable"):
        prepared(tmp_path, features={**FEATURES, "b": np.array([payload], dtype=object)})
    torch.save({"a": payload}, tmp_path / "data/all.pth")
    with pytest.raises(InputError, match="could run code"):
        prepared(tmp_path, **{"features.path": "all.pth"})
    assert not (tmp_path / "ran").exists()


def test_missing_features_are_an_error_unless_skipped_and_then_still_scored(tmp_path):
    features = {name: array for name, array in FEATURES.items() if name != "e"}
    with pytest.raises(InputError, match=r"no features for 1 of the 2 videos of val: e\."):
        prepared(tmp_path, features=features)
    assert [path.suffix for path in (tmp_path / "out/shards").iterdir()] == [".lock"]
    shards = prepared(tmp_path, features=features, missing_features="skip")
    assert [item.id for item, _ in shards.records("val")] == ["d"]
    assert shards.split("val")["counts"] == {"videos skipped: no features": 1}
    assert list(shards.references("val")[0]) == ["d", "e"]
    selections = [s.split("val")["references_fingerprint"] for s in (shards, prepared(tmp_path))]
    assert selections[0] != selections[1]


def test_half_an_emoji_is_stored_as_the_replacement_character(tmp_path):
    shards = prepared(tmp_path, val={"d": video(5, (0, 1, "x \ud83d y"))})
    assert next(shards.records("val"))[1] == (Event(0, 1, "x \ufffd y"),)


def test_a_split_left_empty_says_why(tmp_path):
    with pytest.raises(InputError, match="no usable video, 1 events dropped: no caption"):
        prepared(tmp_path, train={"b": video(4, (0, 4, ""))})


def test_one_video_under_two_spellings_is_refused(tmp_path):
    with pytest.raises(InputError, match="video a is in train twice"):
        prepared(tmp_path, train={**TRAIN, "a": TRAIN["v_a"]})


def test_all_problems_are_listed_at_once(tmp_path):
    features = {**FEATURES, "b": np.full((4, 3), np.nan), "c": np.ones((4, 2)), "d": np.ones(5)}
    val = {**VAL, "a": video(10, (0, 1, "x")), "e": video(0, (0, 1, "x"))}
    with pytest.raises(InputError) as error:
        prepared(tmp_path, val=val, features=features)
    for problem in (
        "video a is in both train and val",
        "video b: the features hold NaN or infinity, first at frame 0",
        "video c: its features are 2 wide, but those of v_a are 3",
        "video d: the features have shape (5,)",
        "video e: its duration is 0",
    ):
        assert problem in str(error.value)


def test_bad_annotation_files_hide_neither_each_other_nor_the_rest(tmp_path):
    (tmp_path / "one.json").write_text("{")
    (tmp_path / "two.csv").write_text("video,start,end,caption\nx,soon,2,text\n")
    splits = {"test": "val.json", "one": "../one.json", "two": "../two.csv", "tuning": "val.json"}
    with pytest.raises(InputError) as error:
        prepared(tmp_path, splits=splits, features={**FEATURES, "b": np.full((4, 3), np.nan)})
    for problem in ("one.json", "two.csv", "d is in both val and test", "NaN", "is reserved"):
        assert problem in str(error.value)


def test_vitts_sets_train_once_and_are_each_a_reference_and_end_with_the_video(tmp_path):
    def write(name, *ids):
        sets = [
            {"id": id_, "annotations": [{"timestamp": 1000, "tag": f"set {n}"}]}
            for n, id_ in enumerate(ids)
        ]
        (tmp_path / name).write_text("\n".join(map(json.dumps, sets)))
        return str(tmp_path / name)

    splits = {"train": write("t.jsonl", "a", "a", "b"), "val": write("v.jsonl", "d", "d", "gone")}
    shards = prepared(tmp_path, splits=splits, missing_features="skip", **{"features.fps": 1})
    assert [events for _, events in shards.records("train")] == [
        (Event(1, 10, "set 0"),),
        (Event(1, 4, "set 2"),),
    ]
    assert (
        shards.split("train")["counts"]["annotation sets unused: training takes a video's first"]
        == 1
    )
    assert shards.references("val") == [
        {"d": (Event(1, 5, "set 0"),), "gone": (Event(1, 1, "set 2"),)},
        {"d": (Event(1, 5, "set 1"),)},
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features.width": 4}, "3 wide, but dataset.features.width is 4"),
        ({"features.path": "absent"}, "lacks absent in"),
        ({"features.path": "val.json"}, "neither a folder"),
    ],
)
def test_a_card_that_misdescribes_its_files_is_refused(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        prepared(tmp_path, **settings)


def test_an_absent_duration_follows_from_the_frame_rate(tmp_path):
    val = {"d": video(None, (0, 1, "x"))}
    with pytest.raises(InputError, match="no duration"):
        prepared(tmp_path, val=val)
    shards = prepared(tmp_path, {"b": video(2, (0, 2, "x"))}, val, **{"features.fps": 2})
    assert [item.duration for item, _ in shards.records("val")] == [2.5]


@pytest.mark.parametrize(
    ("duration", "fps", "message"),
    [
        (10, 1, "d: its 5 frames cover 5 s at dataset.features.fps=1, but .* duration is 10 s"),
        (1.5, 1, "d: its 5 frames cover 5 s"),
        (10, None, "features of d are cut short: most videos have 1 frames a second"),
        (None, 1, "d: its features cover 5 s, but its events go on to 10 s"),
    ],
)
def test_features_that_do_not_cover_their_video_are_refused(tmp_path, duration, fps, message):
    val = {**VAL, "d": video(duration, (0, duration or 10, "x"))}
    with pytest.raises(InputError, match=rf"(?s){message}.*dataset.allow=\[frame_count\]"):
        prepared(tmp_path, val=val, **{"features.fps": fps})
    shards = prepared(tmp_path, val=val, allow="frame_count", **{"features.fps": fps})
    assert shards.split("val")["videos"] == 2


def test_features_that_were_resampled_to_one_length_need_no_rate(tmp_path):
    shards = prepared(tmp_path, features=dict.fromkeys(FEATURES, FEATURES["a"]))
    assert shards.feature_recipe["long_frames"] == 10


def test_frames_get_the_unit_length_that_the_card_states(tmp_path):
    assert not prepared(tmp_path).feature_recipe["normalized"]
    shards = prepared(tmp_path, **{"features.normalized": True})
    assert shards.feature_recipe["normalized"]
    for item, _ in shards.records("val"):
        lengths = np.linalg.norm(FEATURES[item.id], axis=1, keepdims=True)
        np.testing.assert_allclose(item.features * lengths, FEATURES[item.id], rtol=1e-5)


def test_frames_of_unit_length_in_only_some_videos_need_a_decision(tmp_path):
    mixed = {**FEATURES, "d": np.eye(3, dtype=np.float32)[[0, 1, 2, 0, 1]]}
    with pytest.raises(InputError, match="frames of d have unit length, and those of v_a do not"):
        prepared(tmp_path, features=mixed)
    for normalized in (True, False):
        shards = prepared(tmp_path, features=mixed, **{"features.normalized": normalized})
        assert shards.feature_recipe["normalized"] is normalized


def test_features_of_zeros_are_a_bad_file(tmp_path):
    features = {**FEATURES, "d": np.zeros((5, 3))}
    with pytest.raises(InputError, match="d: its features are all zero"):
        prepared(tmp_path, features=features)
    assert prepared(tmp_path, features=features, allow="zero_features").split("val")["videos"] == 2


ENGLISH = "Warm the pan, then add the oil and stir it gently."
GERMAN = "Erhitze die Pfanne, gib das Öl dazu und rühre vorsichtig um."


def with_speech(tmp_path, lines, **settings):
    speech = {
        id_: {"start": [at], "end": [at + 1], "text": [text]} for id_, (at, text) in lines.items()
    }
    (tmp_path / "speech.json").write_text(json.dumps(speech))
    return prepared(tmp_path, speech=str(tmp_path / "speech.json"), **settings)


def test_a_cards_speech_that_repeats_the_annotations_is_left_out(tmp_path):
    lines = {"b": (0, ENGLISH), "e": (0, "Chop the onion!"), "d": (0, "Chop the onion!")}
    val = {**VAL, "e": video(3, (0, 1, "chop the onion"))}
    shards = with_speech(tmp_path, lines, val=val)
    assert [len(item.speech) for item, _ in shards.records("val")] == [1, 0]
    assert "1 videos whose subtitles repeat their annotations" in shards.describe()
    shards = with_speech(tmp_path, lines, val=val, allow="speech_repeats_annotations")
    assert [len(item.speech) for item, _ in shards.records("val")] == [1, 1]


def test_the_language_of_the_speech_is_recorded_and_must_be_that_of_training(tmp_path):
    shards = with_speech(tmp_path, {"b": (0, GERMAN), "d": (0, GERMAN)})
    assert shards.feature_recipe["speech_languages"] == ["de"]
    mixed = {"b": (0, GERMAN), "d": (0, ENGLISH)}
    with pytest.raises(InputError, match="speech of val is in en, but that of train is in de"):
        with_speech(tmp_path, mixed)
    shards = with_speech(tmp_path, mixed, allow="speech_language")
    assert shards.split("val")["speech_languages"] == ["en"]


def test_speech_after_the_end_is_moved_from_an_editors_timeline_or_refused(tmp_path):
    shards = with_speech(tmp_path, {"d": (3601, ENGLISH)})
    assert next(shards.records("val"))[0].speech == (Event(1, 2, ENGLISH),)
    with pytest.raises(InputError, match=r"lie after the end of the 5 s video.*late_speech"):
        with_speech(tmp_path, {"d": (1500, ENGLISH)})


def test_real_transcripts_are_neither_annotations_nor_foreign_nor_late(real_data):
    annotations = read_annotations(real_data / "youcook2/val.json")
    speech = read_speech(real_data / "youcook2/val_speech.json")
    pairs = list(pair_ids(annotations, speech).items())[:100]
    assert len(pairs) == 100
    for video_id, speech_id in pairs:
        lines, annotation = speech[speech_id], annotations[video_id]
        assert not repeats_annotations(lines, annotation.events)
        assert checked_speech(video_id, lines, annotation.duration) == lines
        assert other_language(lines, ["en"]) is None


@pytest.mark.parametrize("name", ["clips.2024", "my clips", "料理の動画", "रसोई", 2024])
def test_a_data_set_may_be_named_in_any_script(tmp_path, name):
    shards = prepared(tmp_path, name=name)
    assert shards.manifest["name"] == str(name)
    assert len(list(shards.records("val"))) == 2


def test_a_name_that_cannot_be_a_files_gets_a_plain_message(tmp_path):
    with pytest.raises(InputError, match=r"letters and digits of any script.*Try 'a-b'"):
        prepared(tmp_path, name="a/b")


def test_shards_are_reused_until_a_file_changes(tmp_path):
    card = write_dataset(tmp_path / "data", TRAIN, VAL, FEATURES)
    first = prepare_shards(card, tmp_path)
    written = first.files("val")[0].stat().st_mtime_ns
    assert prepare_shards(card, tmp_path).files("val")[0].stat().st_mtime_ns == written
    np.save(tmp_path / "data/features/d.npy", FEATURES["d"] + 1)
    second = prepare_shards(card, tmp_path)
    assert second.fingerprint != first.fingerprint
    selection = [shards.split("val")["references_fingerprint"] for shards in (first, second)]
    assert selection[0] == selection[1]


def test_a_damaged_shard_and_a_newer_format_are_refused(tmp_path):
    shards = prepared(tmp_path)
    file = shards.files("val")[0]
    file.write_bytes(file.read_bytes().replace(FEATURES["d"].tobytes(), bytes(60)))
    with pytest.raises(InputError, match="is damaged"):
        list(shards.records("val"))
    (shards.folder / "manifest.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="Upgrade densecue"):
        Shards.open(shards.folder)


def test_the_demo_follows_its_seed_and_is_called_synthetic(tmp_path):
    def demo(folder, seed):
        card = load_card("demo", {"generator.seed": seed, "generator.train_videos": 5})
        return prepare_shards(card, tmp_path / folder)

    assert demo("a", 1).fingerprint == demo("b", 1).fingerprint != demo("a", 2).fingerprint
    assert "demo (synthetic)" in demo("a", 1).describe()


def test_charades_loads_as_published(real_data, tmp_path, capsys):
    root = f"dataset.root={real_data / 'charades'}"
    splits = densecue_json(capsys, "prepare", "charades", root, "--output", tmp_path)["splits"]
    assert [(s["videos"], s["events"]) for s in splits.values()] == [(900, 1775), (234, 415)]


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("youcook2", ["val"]),
        pytest.param("activitynet", ["val_1", "val_2"], marks=pytest.mark.slow),
    ],
)
def test_published_annotations_load_with_generated_features(real_data, tmp_path, name, files):
    paths = [real_data / name / f"{file}.json" for file in ("train", *files)]
    features = write_generated_features(tmp_path / "f.pth", paths, width=2, frames=2)
    described = {"path": str(features), "width": 2, "fps": None, "encoder": "synthetic"}
    card = load_card(name, {"root": str(real_data / name), "features": described})
    shards = prepare_shards(card, tmp_path)

    train, *val = (json.loads(path.read_text()) for path in paths)
    spans = [(*span, entry["duration"]) for entry in train.values() for span in entry["timestamps"]]
    usable = [(start, end, length) for start, end, length in spans if start < min(end, length)]
    counts = shards.split("train")["counts"]
    assert counts.get("events clipped to the video", 0) == sum(e > d for _, e, d in usable)
    assert sum(n for what, n in counts.items() if "events dropped" in what) == len(spans) - len(
        usable
    )
    assert shards.split("val")["videos"] == len(set().union(*val))
    for references, published in zip(shards.references("val"), val, strict=True):
        assert {k: [([e.start, e.end], e.sentence) for e in v] for k, v in references.items()} == {
            k: list(zip(v["timestamps"], v["sentences"], strict=True)) for k, v in published.items()
        }
