"""Files in the form of published ones and of bug reports: each is read right, or refused."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from densecue.config.card import load_card
from densecue.data.prepare import prepare_shards
from densecue.formats.annotations import read_speech
from densecue.formats.predictions import read_predictions, write_predictions
from densecue.schema import Event
from tests.data.commands import CASES, columns, expected, refusal, run
from tests.formats.samples import by_video
from tests.local import densecue_json

SIMPLEST = "the header video,start,end,caption"


@pytest.mark.parametrize(
    "name",
    [
        *("tacos_frames.json", "epic_narrations.csv", "video_path_column.csv", "coin.json"),
        *("createml_list.json", "captaincook_steps.csv", "audacity_labels.txt", "chapter_list.txt"),
    ],
)
def test_read_with_no_option(capsys, name):
    assert densecue_json(capsys, "inspect", CASES / name) == expected(name)


@pytest.mark.parametrize(
    ("name", "row"),
    [("narr.csv", ("P01_01", 0.14, 3.37, "open door")), ("captime.csv", ("a", 0, 5, "chop"))],
)
def test_a_time_column_named_like_a_caption(capsys, name, row):
    assert densecue_json(capsys, "inspect", CASES / name) == by_video([row])


def test_times_do_not_stand_in_for_absent_captions(capsys):
    name = "epic_no_captions.csv"
    assert expected(name)["error"] in refusal(capsys, "inspect", CASES / name)


def test_perfect_predictions_of_events_given_in_frames(tmp_path, capsys):
    events = [Event(5, 15, "a"), Event(20, 45, "b")]
    write_predictions(tmp_path / "p.json", {"k01-d02": events})
    arguments = (tmp_path / "p.json", "--references", CASES / "tacos_frames.json")
    assert densecue_json(capsys, "score", *arguments, "--metrics", "f1")["f1"] == 100


def test_timechats_predictions():
    name = "timechat_predictions.json"
    assert read_predictions(CASES / name) == {
        video: [Event(*event["timestamp"], event["sentence"]) for event in events]
        for video, events in expected(name)["results"].items()
    }


@pytest.mark.parametrize("name", ["whisper_transcript.json", "whisper_millis.tsv"])
def test_whispers_files_alone_and_in_a_folder(tmp_path, name):
    speech = {
        video: tuple(map(Event, lines["start"], lines["end"], lines["text"]))
        for video, lines in expected(name).items()
    }
    assert read_speech(CASES / name) == speech
    shutil.copy(CASES / name, tmp_path)
    (tmp_path / "clip.info.json").write_text('{"title": "not speech"}')
    (tmp_path / "quiet.json").write_text('{"text": "", "segments": []}')
    (tmp_path / "still.tsv").write_text("start\tend\ttext\n")
    assert read_speech(tmp_path) == speech | {"quiet": (), "still": ()}


NAMED = {
    "boris_aggregated.tsv": columns(video="Media file", caption="Behavior"),
    "boris_renamed.tsv": columns(caption="behavior"),
    "elan_export.txt": columns(
        video="none", start="Begin Time - hh:mm:ss.ms", end="End Time - ss.msec"
    ),
    "elan_seconds.txt": columns(start="Begin Time - ss.msec", end=2),
    "tsp_groundtruth.csv": columns(caption="action-label"),
    "whisper_segments.csv": columns(video="none"),
}


@pytest.mark.parametrize("name", NAMED)
def test_refused_until_the_columns_are_named(capsys, name):
    assert "--column" in refusal(capsys, "inspect", CASES / name)
    assert densecue_json(capsys, "inspect", CASES / name, *NAMED[name]) == expected(name)


def card_of(folder, train, val="", **settings):
    """A card for the rows `train` and `val`, at one frame a second."""
    (folder / "train.csv").write_text(f"video,start,end,caption\n{train}")
    (folder / "val.csv").write_text(f"video,start,end,caption\n{val}")
    splits = {"train": "train.csv"} | ({"val": "val.csv"} if val else {})
    card = {"splits": splits, "features": {"path": "f.npz", "fps": 1}, **settings}
    (folder / "card.yaml").write_text(json.dumps(card))
    return folder / "card.yaml"


def test_feature_files_beside_others_are_refused_until_named(tmp_path, capsys):
    features = {"path": str(CASES / "video_features"), "fps": 5}
    card = card_of(tmp_path, "soup,0,5,stir", features=features)
    assert "dataset.features.suffix=_clip" in refusal(capsys, "prepare", card, "--output", tmp_path)
    shards = prepare_shards(load_card(str(card), {"features.suffix": "_clip"}), tmp_path)
    ((video, _),) = shards.records("train")
    found = {"shape": list(video.features.shape), "duration": video.duration}
    assert {video.id: found | {"fps": shards.feature_recipe["fps"]}} == expected("video_features")


def test_paths_as_ids_find_their_features(tmp_path):
    np.savez(tmp_path / "f.npz", a=np.ones((6, 2)), b=np.ones((7, 2)))
    card = card_of(tmp_path, "", splits={"train": str(CASES / "video_path_column.csv")})
    shards = prepare_shards(load_card(str(card)), tmp_path)
    durations = {video.id: video.duration for video, _ in shards.records("train")}
    assert durations == {"videos/a.mp4": 6, "videos/b.mp4": 7}


def test_speech_for_training_videos_only(tmp_path):
    from densecue.jobs.evaluate_job import split_card

    card = load_card(str(CASES / "speech_train_only/card.yaml"))
    assert next(prepare_shards(card, tmp_path).records("train"))[0].speech == (Event(0, 2, "chop"),)
    # The card that `evaluate` and `report` prepare.
    shards = prepare_shards(split_card(card, "val"), tmp_path)
    assert [(video.id, video.speech) for video, _ in shards.records("val")] == [("b", ())]


def test_evaluate_and_report_a_split_that_has_no_speech(trained_mccl, tmp_path, capsys):
    from densecue.inference.bundle import Bundle
    from tests.report.test_command import as_run

    root = Path(Bundle.open(trained_mccl[1]).recipe.dataset.root)
    training_video = next(iter(json.loads((root / "train.json").read_bytes())))
    speech = tmp_path / "speech.csv"
    speech.write_text(f"video,start,end,text\n{training_video},0,1,hello\n")
    arguments = [f"dataset.speech={speech}", "dataset.max_videos=2", "--output", tmp_path]
    scores = densecue_json(capsys, "evaluate", trained_mccl[1], *arguments, "--metrics", "f1")
    assert scores["coverage"]["predicted_videos"] == 2
    as_run(tmp_path / "run", trained_mccl[1])
    assert densecue_json(capsys, "report", "run", *arguments)["videos"] == 2


def test_speech_after_the_videos_end(tmp_path, capsys):
    np.savez(tmp_path / "f.npz", hour_offset=np.ones((12, 2)))
    shutil.copy(CASES / "hour_offset.srt", tmp_path)
    card = card_of(tmp_path, "hour_offset,0,5,stir", speech="hour_offset.srt")
    ((video, _),) = prepare_shards(load_card(str(card)), tmp_path).records("train")
    assert [line.start for line in video.speech] == [1, 4, 7]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("excel-ids2.csv", "row 2: the video is 1.23457E+18: Excel has rounded a long id"),
        ("formula-cap.xlsx", "row 2: the caption is empty: a formula with no saved value"),
        ("mmss.xlsx", "row 2: the start is 1:30, which is ambiguous: Excel stored it as hours"),
    ],
)
def test_excels_faults(capsys, name, cause):
    assert cause in refusal(capsys, "inspect", CASES / name)


def test_cider_of_a_single_event(capsys):
    files = (CASES / "one_event.json", "--references", CASES / "one_event.references.json")
    scores = densecue_json(capsys, "score", *files, "--metrics", "cider")
    assert scores["cider"] == expected("one_event")["cider"]
    assert "one reference event: 1 of 1. CIDEr" in scores["notes"][-1]
    assert densecue_json(capsys, "score", *files, "--metrics", "f1")["notes"] == []


def test_control_characters_reach_no_terminal(tmp_path, capsys):
    path = CASES / "esc.csv"
    np.savez(tmp_path / "f.npz", other=np.ones((6, 2)))
    card = card_of(tmp_path, "", splits={"train": str(path)})
    named = shutil.copy(CASES / "captime.csv", tmp_path / "\x1b[31mx.csv")
    for arguments in (["inspect", path], ["prepare", card, "--output", tmp_path]):
        printed = "".join(run(capsys, *arguments)[1:])
        assert "\x1b" not in printed
        assert r"\x1b[31mx" in printed
    assert r"\x1b[31mx.csv" in run(capsys, "inspect", named, "--json")[2]
    assert list(densecue_json(capsys, "inspect", path)) == ["\x1b[31mx"]


@pytest.mark.parametrize(
    "name",
    [
        *("qvhighlights.jsonl", "youmakeup.json", "hirest.json", "ego4d_queries.json"),
        *("didemo.json", "via_segments.csv", "vtimellm_log.txt"),
    ],
)
def test_a_layout_that_is_not_read_gets_one_line(capsys, name):
    (line,) = refusal(capsys, "inspect", CASES / name).splitlines()
    assert f"{name} is in no format that densecue reads" in line
    assert SIMPLEST in line


def test_a_log_of_answers_is_no_file_of_predictions(capsys):
    arguments = (CASES / "vtimellm_log.txt", "--references", CASES / "ru.csv")
    (line,) = refusal(capsys, "score", *arguments).splitlines()
    assert "is not a file of predictions" in line
    assert SIMPLEST in line
