"""Any input gives records or an `InputError`, and never another exception.

The examples are seeded, so a run is repeatable. `--long` tries twenty times as many.
"""

import io
import json
import math
import pickle
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from densecue import InputError
from densecue.formats.annotations import OPEN_END, read_annotation_sets, read_speech
from densecue.formats.listings import read_captions
from densecue.formats.predictions import read_predictions
from densecue.formats.subtitles import read_subtitles
from densecue.formats.text import MAX_VIDEO_SECONDS
from densecue.formats.times import to_seconds
from tests.data.commands import CASES
from tests.data.test_features import VIDEOS, A, read_feature_file, save
from tests.formats import samples
from tests.formats.samples import HEADER, ROWS, by_video, clock, table, workbook
from tests.formats.test_speech import FULL_VTT, TAGGED_SRT

SPEECH = {"a": {"start": [0, 1.5], "end": [1, 2], "text": ["x", "é"]}}
TEXTS = {
    "activitynet.json": json.dumps(by_video(duration=9)),
    "youcook2.json": samples.youcook2(),
    "vitt.json": samples.vitt(("a", (0, "x"), (900, "y")), ("a", (5, "z"))),
    "speech.json": json.dumps(SPEECH),
    "predictions.json": json.dumps({"results": {"a": [{"timestamp": [0, 1], "sentence": "x"}]}}),
    "charades.txt": samples.charades(),
    "a.csv": table([(*row, 4000, "val") for row in ROWS], (*HEADER, "duration", "split")),
    "a.tsv": table(time=clock, delimiter="\t"),
    "a.srt": TAGGED_SRT,
    "a.vtt": FULL_VTT,
    "a.ass": (CASES / "speakers.ass").read_text(),
    "chapters.txt": (CASES / "chapters_clock_title.txt").read_text(),
    "a.info.json": (CASES / "ytdlp.info.json").read_text(),
    "vtg.json": (CASES / "vtg_references.json").read_text(),
}
PIECES = [
    *"\n\r\t,;\"'.:-#{}[]<>&\\ 09\0\x1a\ufeffé²٣",
    *("##", "-->", "null", "NaN", "1e999", "9" * 5000, "\\ud83d", "1,234", "sep=", "&#0;", "\n\n"),
]
KEYS = "id duration timestamps sentences annotations database results start text timestamp tag"
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(PIECES)
values = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3)
    ),
    max_leaves=6,
)
pieces = st.sampled_from([piece.encode() for piece in PIECES]) | st.binary(max_size=4)
# Each is a place in the file, how many bytes to remove there, and what to put in.
edits = st.lists(
    st.tuples(st.integers(0, 2**16), st.sampled_from([0, 1, 4, 30, 10**6]), pieces), max_size=4
)


@pytest.fixture(params=[1, pytest.param(20, marks=pytest.mark.long)], ids=["short", "long"])
def for_any(request):
    def run(examples, *strategies):
        seeded = settings(
            max_examples=examples * request.param,
            derandomize=True,
            deadline=None,
            suppress_health_check=[HealthCheck.too_slow],
        )
        return lambda check: seeded(given(*strategies)(check))()

    return run


def edited(content, changes, keep_length=False):
    for place, removed, piece in changes:
        place %= len(content) + 1
        content = (
            content[:place] + piece + content[place + (len(piece) if keep_length else removed) :]
        )
    return content


def assert_sound(events, longest=MAX_VIDEO_SECONDS):
    for event in events:
        assert isinstance(event.sentence, str)
        assert abs(event.start) <= longest
        assert abs(event.end) <= longest or event.end == OPEN_END


def read_every_way(path, content):
    path.write_bytes(content)
    for subset in (None, "val"):
        with suppress(InputError):
            sets = read_annotation_sets(path, subset)
            assert sets
            assert all(sets)
            for video, annotation in (item for videos in sets for item in videos.items()):
                assert video.encode()
                assert annotation.duration is None or math.isfinite(annotation.duration)
                assert_sound(annotation.events)
    with suppress(InputError):
        assert_sound(read_subtitles(path))
    with suppress(InputError):
        assert_sound(event for lines in read_speech(path).values() for event in lines)
    with suppress(InputError):
        predicted = read_predictions(path).values()
        assert_sound((event for events in predicted for event in events), np.finfo(float).max)
    with suppress(InputError):
        assert all(caption.encode() for _, caption in read_captions(path))


@pytest.mark.parametrize("name", TEXTS)
def test_damaged_text(tmp_path, for_any, name):
    @for_any(40, edits, st.sampled_from(["utf-8", "utf-8", "utf-16", "cp1252"]))
    def check(changes, encoding):
        read_every_way(tmp_path / name, edited(TEXTS[name].encode(encoding), changes))


def test_any_bytes(tmp_path, for_any):
    @for_any(100, st.lists(pieces | st.binary()).map(b"".join), st.sampled_from([*TEXTS, "a.pkl"]))
    def check(content, name):
        read_every_way(tmp_path / name, content)


def test_any_value_anywhere_in_json_or_a_pickle(tmp_path, for_any):
    def replaced(node, route, value):
        if not route or not isinstance(node, dict | list):
            return value
        key = list(node)[route[0] % len(node)] if isinstance(node, dict) else route[0] % len(node)
        node[key] = replaced(node[key], route[1:], value)
        return node

    texts = [
        text.partition("}\n{")[0] + "}" * (name == "vitt.json") for name, text in TEXTS.items()
    ]

    @for_any(150, st.sampled_from(texts[:5]), st.lists(st.integers(0, 5), max_size=6), values)
    def check(text, route, value):
        content = replaced(json.loads(text), route, value)
        read_every_way(tmp_path / "a.json", json.dumps(content).encode())
        read_every_way(tmp_path / "a.pkl", pickle.dumps(content))


def test_a_damaged_pickle(tmp_path, for_any):
    speech = {**SPEECH, "b": {"start": np.zeros(1), "end": [np.float32(1)], "text": ("x",)}}

    @for_any(100, edits, st.integers(0, 5))
    def check(changes, protocol):
        read_every_way(tmp_path / "a.pkl", edited(pickle.dumps(speech, protocol), changes, True))


def test_a_damaged_workbook(tmp_path, for_any):
    content = workbook(val=[HEADER, *ROWS, [(7, "000"), (0, "h:mm"), (0.001, "mm:ss"), True]])
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}

    @for_any(30, edits, st.sampled_from(["xl/worksheets/sheet1.xml", "xl/styles.xml", None]))
    def check(changes, member):
        changed = io.BytesIO()
        with zipfile.ZipFile(changed, "w") as archive:
            for name, part in members.items():
                archive.writestr(name, edited(part, changes, True) if name == member else part)
        damaged = changed.getvalue() if member else edited(content, changes, True)
        read_every_way(tmp_path / "a.xlsx", damaged)


def test_any_cells(tmp_path, for_any):
    cell = st.integers() | st.floats() | st.dates() | st.times() | st.timedeltas() | st.booleans()
    formatted = st.tuples(cell, st.sampled_from([None, "h:mm", "[h]:mm:ss", "000", "0.00E+00"]))

    @for_any(20, st.integers(0, 3), formatted)
    def check(column, value):
        row = [*ROWS[0][:column], value, *ROWS[0][column + 1 :]]
        read_every_way(tmp_path / "a.xlsx", workbook(val=[HEADER, row]))


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.pth", "a.h5"])
def test_damaged_features(tmp_path, for_any, name):
    content = save(tmp_path / name, A if name == "a.npy" else VIDEOS).read_bytes()

    @for_any(50, edits, st.booleans())
    def check(changes, keep_length):
        # A new file each time: the last one may still be mapped.
        (tmp_path / name).unlink()
        (tmp_path / name).write_bytes(edited(content, changes, keep_length))
        with suppress(InputError):
            for features in read_feature_file(tmp_path / name).values():
                assert features.ndim == 2
                assert features.size
                assert np.isfinite(features).all()


def test_any_written_time(for_any):
    @for_any(200, st.text("0123456789٣²:.,' -+emsin", max_size=12) | scalars)
    def check(value):
        with suppress(InputError):
            assert math.isfinite(to_seconds(value, "the time"))


def test_a_table_gives_back_what_was_written(tmp_path, for_any):
    words = st.text("ab07E-é漢,;|\t\"'#=: ", min_size=1).filter(lambda t: t == t.strip())
    words = words.filter(lambda text: not text.startswith('="'))
    times = st.integers(0, 1000 * MAX_VIDEO_SECONDS).map(lambda milliseconds: milliseconds / 1000)
    row = st.tuples(words, times, times, words).map(lambda r: (r[0], *sorted(r[1:3]), r[3]))
    rows = st.lists(row, min_size=1, max_size=4)

    @for_any(60, rows, st.sampled_from(",;\t"), st.sampled_from([clock, "{:.4f}".format]))
    def check(rows, delimiter, time):
        assert samples.read(tmp_path, table(rows, time=time, delimiter=delimiter)) == by_video(rows)
