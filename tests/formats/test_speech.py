"""Subtitles, and transcripts in a pickle."""

import os
import pickle
from collections import OrderedDict, defaultdict

import numpy as np
import pytest

from densecue import Event, InputError
from densecue.config.file_format import Columns, FileFormat
from densecue.formats.annotations import read_annotations, read_speech
from densecue.formats.subtitles import read_subtitles
from tests.formats.samples import srt, vtt

CUES = (Event(1, 2.5, "Salt & pepper if x < 3"), Event(61.1, 3600, "42"))

FULL_VTT = """WEBVTT - cooking
Kind: captions

STYLE
::cue { color: red }

REGION
id:low

NOTE checked
00:00:09.000 is too late

first cue
00:01.000 --> 00:02.500 align:start position:10%
<v Cook><c.loud>Salt</c> &amp;&nbsp;<00:01.500><i>pepper</i>
if x &lt; <ruby>3<rt>three</rt></ruby></v>

NOTE silence

00:03.000 --> 00:04.000

01:01.100 --> 01:00:00.000
42
"""
TAGGED_SRT = """1
00:00:01,000 --> 00:00:02,500  X1:40 X2:600 Y1:20 Y2:50
{\\an8}<font color="#fff"><B>Salt</B></font> & pepper<br>
if x < 3

2
0:01:01.1-->1:00:00
42"""


def cues(tmp_path, text):
    (tmp_path / "a.srt").write_text(text)
    return read_subtitles(tmp_path / "a.srt")


@pytest.mark.parametrize(
    "text",
    [
        FULL_VTT,
        TAGGED_SRT,
        TAGGED_SRT.replace("\n\n", "\n"),
        TAGGED_SRT.replace("\n", "\n\n"),
        "A title\n\n" + TAGGED_SRT,
    ],
    ids=["vtt", "srt", "no blank lines", "double spaced", "title"],
)
def test_only_times_and_words_remain(tmp_path, text):
    assert cues(tmp_path, text) == CUES


def test_rolling_captions_give_each_line_once(tmp_path):
    text = (
        "WEBVTT\n\n00:00.000 --> 00:02.000\n \nchop<00:00:01.000><c> it</c>\n\n"
        "00:02.000 --> 00:02.010\nchop it\n \n\n"
        "00:02.010 --> 00:04.000\nchop it\nthen<00:00:03.000><c> fry</c>\n"
    )
    assert cues(tmp_path, text) == (Event(0, 2, "chop it"), Event(2.01, 4, "then fry"))


@pytest.mark.parametrize("text", ["", "WEBVTT\n"])
def test_a_silent_video_has_no_cue(tmp_path, text):
    assert cues(tmp_path, text) == ()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TAGGED_SRT.replace("1-->1", "1 -> 1"), "line 7: expected 00:01:30,500 --> "),
        (TAGGED_SRT.replace("0:01:01.1", "0:01:7x"), "line 7: the start is '0:01:7x'"),
        (TAGGED_SRT + "\n\n3\n", "line 10: the cue '3' has no START --> END"),
        ("1\nlost\n\n" + TAGGED_SRT, "line 1: the cue '1' has no START --> END"),
        (FULL_VTT + "\nlost\n", "line 25: the cue 'lost' has no START --> END"),
        ("just words", "neither SRT nor WebVTT"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_damaged_cue_is_named_and_not_skipped(tmp_path, text, message):
    with pytest.raises(InputError, match=f"a.srt.*{message}"):
        cues(tmp_path, text)


def test_a_folder_of_subtitles(tmp_path):
    rows, events = [("", 1, 2, "x")], (Event(1, 2, "x"),)
    files = {"a.srt": srt(rows), "a.vtt": vtt(rows), "b.en.VTT": vtt(rows), "._a.srt": "\0"}
    for name, text in {**files, "a.mp4": ""}.items():
        (tmp_path / name).write_text(text)
    assert list(read_annotations(tmp_path)) == ["a", "b"]
    assert read_speech(tmp_path) == {"a": events, "b": events, "b.en": events}
    (tmp_path / "b.de.srt").write_text(srt(rows))
    with pytest.raises(InputError, match="subtitles for b in 2 languages"):
        read_speech(tmp_path)
    (tmp_path / "a.vtt").write_text(vtt())
    with pytest.raises(InputError, match=r"a\.srt and a\.vtt differ"):
        read_speech(tmp_path)


def unpickled(tmp_path, content):
    (tmp_path / "speech.pkl").write_bytes(content)
    return read_speech(tmp_path / "speech.pkl")


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_transcript_pickle(tmp_path, protocol):
    starts, ends, text = [1, 2.5], [2, 4], ["sauté", "fry"]
    plain = {"start": starts, "end": tuple(ends), "text": text}
    entries = {
        "plain": plain,
        "ordered": OrderedDict(plain),
        "default": defaultdict(list, plain),
        "scalars": {**plain, "start": list(np.float32(starts)), "end": list(np.int64(ends))},
        "arrays": {"start": np.array(starts, ">f8"), "end": np.array(ends), "text": np.array(text)},
        "objects": {**plain, "text": np.array(text, object)},
    }
    speech = unpickled(tmp_path, pickle.dumps(entries, protocol))
    assert speech == dict.fromkeys(entries, (Event(1, 2, "sauté"), Event(2.5, 4, "fry")))


def test_a_pickle_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for value in (Payload(), np.array([Payload()], object)):
        for protocol in (0, 2, 5):
            with pytest.raises(InputError, match=r"mkdir.*could run code"):
                unpickled(tmp_path, pickle.dumps({"a": value}, protocol))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "content",
    [
        b"\x80\x04})" + b"\x85" * 200_000 + b"Ns.",
        b"\x80\x04}r\xff\xff\xff\xff.",
        b"\x80\x05\x96" + (2**40).to_bytes(8, "little"),
        pickle.dumps(
            dict.fromkeys(range(999), dict.fromkeys(("start", "end", "text"), ["1"] * 99))
        ),
    ],
    ids=["deep key", "far memo", "long bytes", "one list many times"],
)
def test_a_small_pickle_cannot_exhaust_the_machine(tmp_path, content):
    with pytest.raises(InputError, match=r"speech\.pkl"):
        unpickled(tmp_path, content)


def test_a_folder_of_tables_is_read_when_they_are_said_to_have_no_video_column(tmp_path):
    (tmp_path / "a.csv").write_text("start,end,text\n1,3,go\n")
    said = FileFormat(columns=Columns(video="none"))
    assert read_speech(tmp_path, said) == {"a": (Event(1, 3, "go"),)}
