"""Layouts of features, chapters, subtitles and speech that are easily misread."""

import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from densecue import Event, InputError
from densecue.config.card import load_card
from densecue.data.features import open_features, require_width, without_padding
from densecue.data.prepare import prepare_shards
from densecue.formats.annotations import read_speech
from tests.data.commands import CASES, columns, expected, refusal
from tests.formats.samples import by_video, read
from tests.local import densecue_json

FRAMES = np.random.default_rng(0).normal(size=(20, 4)).astype(np.float32)
ZEROS = np.zeros((10, 4), np.float32)


def prepared(name, output):
    shards = prepare_shards(load_card(str(CASES / name / "card.yaml")), output)
    return [video for split in ("train", "val") for video, _ in shards.records(split)]


@pytest.mark.parametrize("name", ["zero_padded", "times_as_features", "unit_axes", "safetensors"])
def test_features_have_their_true_shape(tmp_path, name):
    shapes = {video.id: list(video.features.shape) for video in prepared(name, tmp_path)}
    assert shapes == expected(name)["shapes"]


def test_transposed_features_are_refused_once(tmp_path, capsys):
    error = refusal(capsys, "prepare", CASES / "transposed/card.yaml", "--output", tmp_path)
    assert expected("transposed")["error"] in error
    assert "wide" not in error
    with pytest.raises(InputError, match=r"seem to be \(width, frames\)"):
        require_width(FRAMES.T, 4, "the model's are")


@pytest.mark.parametrize(
    ("parts", "duration"),
    [
        ([FRAMES, ZEROS], None),
        ([FRAMES, ZEROS], 20),
        ([FRAMES, ZEROS - 1], None),
        ([ZEROS, FRAMES], None),
        ([FRAMES, ZEROS + FRAMES[-1]], 20),
    ],
)
def test_padding_is_taken_off(parts, duration):
    np.testing.assert_array_equal(without_padding(np.vstack(parts), duration, 1), FRAMES)


@pytest.mark.parametrize(
    ("parts", "duration"),
    [
        ([FRAMES, ZEROS], 30),
        ([FRAMES, ZEROS, FRAMES, ZEROS], None),
        ([ZEROS[:1], FRAMES], None),
        ([FRAMES, ZEROS + FRAMES[-1]], None),
        ([ZEROS], None),
    ],
)
def test_rows_that_are_data_stay(parts, duration):
    features = np.vstack(parts)
    np.testing.assert_array_equal(without_padding(features, duration, 1), features)


def test_padding_with_the_last_frame_needs_a_frame_rate(tmp_path):
    for count in (8, 12, 20):
        np.save(
            tmp_path / f"{count}.npy", np.pad(FRAMES[:count], [(0, 20 - count), (0, 0)], "edge")
        )
    source = open_features(tmp_path)
    source.require_layout(source.ids, has_rate=True)
    with pytest.raises(InputError, match=r"padded\. Set dataset\.features\.fps"):
        source.require_layout(source.ids)


def test_times_never_stand_in_for_features_that_need_pooling(tmp_path):
    np.savez(tmp_path / "a.npz", rgb=np.ones((20, 7, 16)), timestamps_ms=np.ones((20, 2)))
    with pytest.raises(InputError, match="pool them"):
        open_features(tmp_path).read("a")


def test_one_safetensors_file_of_many_videos(tmp_path):
    tensors = {"a": torch.ones(1, 3, 2, dtype=torch.bfloat16), "b": torch.ones(5, 2, 1, 1)}
    save_file(tensors, tmp_path / "all.safetensors")
    source = open_features(tmp_path / "all.safetensors")
    assert {id_: source.read(id_).shape for id_ in source.ids} == {"a": (3, 2), "b": (5, 2)}


def test_a_suffix_that_is_not_read_is_named(tmp_path, capsys):
    folder = shutil.copytree(CASES / "unit_axes", tmp_path / "set")
    for file in list(folder.glob("features/*")):
        file.rename(file.with_suffix(".mat"))
    assert "end in '.mat'" in refusal(capsys, "prepare", folder / "card.yaml", "--output", tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        *("speakers.ass", "plain.ass", "chapters_tilde.txt", "chapters_clock_title.txt"),
        *("ytdlp.info.json", "chapter_llama.json", "vtg_references.json"),
    ],
)
def test_read_with_no_option(capsys, name):
    assert densecue_json(capsys, "inspect", CASES / name) == expected(name)


def test_ass_is_told_by_its_content_and_gives_each_line_once(tmp_path):
    head = "[Script Info]\n[Events]\n"
    texts = [r"{\p1}m 0 0 l 4 0{\p0}", r"{\bord3}Stir,\hnow", "Stir, now{note}"]
    lines = [f"Dialogue: Marked=0,0:00:01.00,0:00:03.00,*Default,,0,0,0,,{t}\n" for t in texts]
    assert read(tmp_path, head + "".join(lines), "a.txt") == by_video([("a", 1, 3, "Stir, now")])
    with pytest.raises(InputError, match="line 3: expected times such as"):
        read(tmp_path, head + lines[1].replace("0:00:03.00", "soon"), "a.ass")


@pytest.mark.parametrize(
    "mark", [" ~ ", "〜", " -> ", " → ", " to ", " bis ", " / ", "\xa0-\xa0", " ", "\t"]
)
def test_any_mark_may_join_a_chapters_two_times(tmp_path, mark):
    text = f"0:00{mark}0:45 Rinse\n0:50{mark}2:10 Slice\n"
    assert read(tmp_path, text) == by_video([("a", 0, 45, "Rinse"), ("a", 50, 130, "Slice")])


@pytest.mark.parametrize("mark", [" ", " - "])
@pytest.mark.parametrize("title", ["6:30 alarm", "1:00 pm lunch", "John 3:16 read", "16:9 or 4:3"])
def test_a_time_in_a_chapters_title_stays_there(tmp_path, mark, title):
    rows = [("a", 0, 45, "Intro"), ("a", 45, 130, title), ("a", 130, None, "End")]
    assert read(tmp_path, f"0:00{mark}Intro\n0:45{mark}{title}\n2:10{mark}End") == by_video(rows)


@pytest.mark.parametrize(
    "text", ["0:00 Intro\n0:45 1:00 plank\n2:10 Rest", "0:00 6:30 alarm\n0:45 7:15 breakfast"]
)
def test_a_second_time_that_may_be_either_is_refused(tmp_path, text):
    with pytest.raises(InputError, match="may be the chapter's end or a part of its title"):
        read(tmp_path, text)


def test_a_file_with_no_times_gets_one_line(capsys):
    (line,) = refusal(capsys, "inspect", CASES / "no_segments.json").splitlines()
    assert expected("no_segments")["error"].removeprefix("one line: ") in line


@pytest.mark.parametrize("named", [{}, {"end": "duration"}])
def test_an_event_ends_after_its_duration(capsys, named):
    arguments = (CASES / "start_duration.json", *columns(video="none", **named))
    assert densecue_json(capsys, "inspect", *arguments) == expected("start_duration")


def test_a_length_in_a_table(tmp_path):
    text = "video,start_ms,dur,text\na,100,200,x\na,4000,500,y\n"
    assert read(tmp_path, text) == by_video([("a", 0.1, 0.3, "x"), ("a", 4, 4.5, "y")])
    with pytest.raises(InputError, match="may be the length of the video"):
        read(tmp_path, "video,start,duration,text\na,0,60,x\na,20,60,y\n")
    with pytest.raises(InputError, match="2 of 3 events end before they start"):
        read(tmp_path, "video,start,end,text\na,1,2,x\na,4,2,y\na,7,2,z\n")


def test_yt_dlps_files_in_a_folder_as_lines_and_as_a_playlist(tmp_path, capsys):
    first = json.loads((CASES / "ytdlp.info.json").read_bytes())
    filler = {"start_time": 0, "end_time": 9, "title": "<Untitled Chapter 1>"}
    entries = [first | {"chapters": [filler, *first["chapters"]]}, first | {"id": "B"}]
    entries[1]["chapters"] = None
    right = expected("ytdlp.info.json") | {
        "B": {"duration": 130, "timestamps": [], "sentences": []}
    }
    playlist = {"id": "P", "_type": "playlist", "extractor": "youtube:tab"}
    for entry in (*entries, playlist):
        (tmp_path / f"Soup [{entry['id']}].info.json").write_text(json.dumps(entry))
    assert densecue_json(capsys, "inspect", tmp_path) == right
    assert read(tmp_path, "\n".join(map(json.dumps, entries))) == right
    assert read(tmp_path, json.dumps(playlist | {"entries": entries})) == right
    with pytest.raises(InputError, match="holds no chapters"):
        read(tmp_path, json.dumps(entries[1]))


def test_a_pickle_of_speech_for_each_video(tmp_path):
    assert {video.id: video.speech for video in prepared("speech_pickles", tmp_path)} == {
        video: tuple(map(Event, lines["start"], lines["end"], lines["text"]))
        for video, lines in expected("speech_pickles").items()
    }


def test_a_folder_of_speech_takes_any_file_of_one_video(tmp_path):
    lines = {"start": [1], "end": [3], "text": ["go"]}
    (tmp_path / "a.json").write_text(json.dumps(lines))
    (tmp_path / "b.pickle").write_bytes(pickle.dumps(lines))
    (tmp_path / "c.json").write_text('[{"text": "go", "start": 1, "duration": 2}]')
    (tmp_path / "d.csv").write_text("start,end,text\n1,3,go\n")
    (tmp_path / "events.csv").write_text("video,start,end,caption\ne,1,3,an answer\n")
    assert read_speech(tmp_path) == dict.fromkeys("abcd", (Event(1, 3, "go"),))


def test_subtitles_of_a_form_that_is_not_read_are_named(tmp_path):
    shutil.copy(CASES / "plain.ass", tmp_path / "a.ass")
    (tmp_path / "a.en.ttml").write_text("<tt/>")
    assert len(read_speech(tmp_path)["a"]) == 3
    (tmp_path / "b.en.ttml").write_text("<tt/>")
    with pytest.raises(InputError, match=r"b\.en\.ttml is in a form that is not read"):
        read_speech(tmp_path)
