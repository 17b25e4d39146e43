"""Subtitles that roll, text that looks like syntax, and tags in file names."""

import json
from pathlib import Path

import pytest

from densecue import Event, InputError
from densecue.formats.annotations import annotations_to_json, read_annotations
from densecue.formats.subtitles import parse_subtitles, read_subtitle_folder, read_subtitles

CASES = Path(__file__).parents[1] / "cases"


def srt(*texts, gap=0):
    return "\n".join(
        f"{n + 1}\n00:00:{n * (2 + gap):02},000 --> 00:00:{n * (2 + gap) + 2:02},000\n{text}\n"
        for n, text in enumerate(texts)
    )


def sentences(text):
    return [event.sentence for event in parse_subtitles(text, Path("a.srt"))]


@pytest.mark.parametrize("name", ["youtube_rolling.srt", "language_suffix"])
def test_a_case_reads_as_expected(name):
    right = json.loads((CASES / name).with_suffix(".expected.json").read_text())
    assert annotations_to_json(read_annotations(CASES / name)) == right


@pytest.mark.parametrize(
    ("name", "right"),
    [
        ("yt.srt", ["first chop the onion", "then fry it"]),
        ("yt-music.vtt", ["[Music]", "[Applause]"]),
        ("yt-note.vtt", ["NOTE to", "NOTE THE OVEN IS HOT"]),
        ("time-text.srt", ["The clock shows 10:30:15.2 now", "1:02:03.5 is the new record"]),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_each_line_is_kept_once(tmp_path, name, right, newline):
    (tmp_path / name).write_text((CASES / name).read_text(), newline=newline)
    assert [event.sentence for event in read_subtitles(tmp_path / name)] == right


def test_broadcast_captions_roll_by_three_rows():
    assert sentences(srt("a", "a\nb", "a\nb\nc", "b\nc\nd", "c\nd\ne")) == list("abcde")


@pytest.mark.parametrize("gap", [0, 1])
@pytest.mark.parametrize("texts", [["No.", "No.", "No."], ["Row on", "Row on\nmy boat", "gently"]])
def test_what_is_said_twice_stays_twice(texts, gap):
    assert sentences(srt(*texts, gap=gap)) == [text.replace("\n", " ") for text in texts]


def test_a_line_that_comes_again_after_a_pause_is_kept_in_rolling_captions():
    again = "\n00:00:30.000 --> 00:00:32.000\n \n[Applause]\n"
    found = sentences((CASES / "yt-music.vtt").read_text() + again)
    assert found == ["[Music]", "[Applause]", "[Applause]"]


@pytest.mark.parametrize(
    "text",
    [
        "1:02:03.5 is the record",
        "--> this way",
        "5 --> 6",
        "10:30 -> 11:00 lunch",
        "10:30 --> lunch",
        "Next: --> salt",
        "the time was\n1:02:03.5",
        "42\n1:02:03.5 was her time",
        "NOTE this",
        "STYLE",
        "REGION one",
        "WEBVTT is a format",
    ],
)
@pytest.mark.parametrize("opening", ["", " \n"])
@pytest.mark.parametrize("header", ["", "WEBVTT\n\n"])
def test_text_that_looks_like_syntax_is_text(text, opening, header):
    found = sentences(header + srt(opening + text, "after"))
    assert found == [text.replace("\n", " "), "after"]


@pytest.mark.parametrize(
    "timing",
    ["00:00:02,000 00:00:04,000", "00:00:02,000 -> 00:00:04,000", "00:00:02,000", "2 --> 4"],
)
@pytest.mark.parametrize(
    ("header", "between"), [("", "\n\n"), ("", "\n"), ("WEBVTT\n\n", "\n\n"), ("WEBVTT\n\n", "\n")]
)
def test_a_damaged_timing_is_still_an_error(timing, header, between):
    text = srt("a", "b").replace("00:00:02,000 --> 00:00:04,000", timing).replace("\n\n", between)
    with pytest.raises(InputError, match="expected 00:01:30,500 --> "):
        sentences(header + text)


@pytest.mark.parametrize(
    ("names", "ids"),
    [
        (["a.en.srt", "b.pt-BR.vtt", "c.eng.sdh.srt", "d.English.srt"], list("abcd")),
        (["a.en.srt", "a.en.forced.srt", "a.en.sdh.srt"], ["a"]),
        (["day.one.srt", "take.2.srt", "my.new.en.srt"], ["day.one", "my.new", "take.2"]),
        (["talk.en.srt", "talk.en.mp4"], ["talk.en"]),
        (["a.srt", "a.de.srt", "a.mp4"], ["a"]),
        (["a.srt", "a.de.srt"], ["a", "a.de"]),
    ],
)
def test_a_folders_ids_lose_their_tags(tmp_path, names, ids):
    for name in names:
        (tmp_path / name).write_text(srt("EXIT" if "forced" in name else "x"))
    assert read_subtitle_folder(tmp_path) == dict.fromkeys(ids, (Event(0, 2, "x"),))


def test_two_languages_for_one_video_are_refused(tmp_path):
    for name in ("a.en.srt", "a.de.srt"):
        (tmp_path / name).write_text(srt("x"))
    with pytest.raises(InputError, match="subtitles for a in 2 languages"):
        read_subtitle_folder(tmp_path)
