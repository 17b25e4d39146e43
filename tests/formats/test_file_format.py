"""Columns, units and encodings that the user names, and readings that cannot be right."""

import json
import re
import tracemalloc
from datetime import time

import numpy as np
import pytest

import densecue
from densecue import Event, InputError
from densecue.config.card import load_card
from densecue.data.prepare import prepare_shards
from densecue.formats.annotations import read_annotations, read_speech
from densecue.formats.text import decode
from tests.data.commands import columns, refusal, run
from tests.formats.samples import HEADER, by_video, read, table, workbook
from tests.local import densecue_json

ROWS = [("a", 2, 6, "chop it"), ("a", 8, 20, "fry it")]
FRAMES = [("a", 50, 150, "chop it"), ("a", 200, 500, "fry it")]
MILLISECONDS = [("a", 2000, 6000, "chop it"), ("a", 8000, 20000, "fry it")]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
GERMAN = ("Film", "Von", "Bis", "Was")
IN_GERMAN = columns(video="Film", start="Von", end="Bis", caption="Was")
BY_NUMBER = columns(video=1, start=2, end=3, caption=4)
AT_25 = ["--time-unit=frames", "--frame-rate=25"]
IN_MS = ["--time-unit=milliseconds"]


def activitynet(rows, **keys):
    return json.dumps({"a": by_video(rows)["a"] | keys})


def with_column(rows, name, value, header=HEADER):
    return table([(*row, value) for row in rows], (*header, name))


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(content, name="a.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write


READINGS = {
    "records": (json.dumps(RECORDS), [], None),
    "lines of records": ("\n".join(map(json.dumps, RECORDS)), [], None),
    "wrapped records": (json.dumps({"version": 1, "events": RECORDS}), [], None),
    "records with spans": (
        json.dumps([{"vid": v, "timestamp": [s, e], "text": t, "x": [1]} for v, s, e, t in ROWS]),
        [],
        None,
    ),
    "named records": (
        json.dumps([dict(zip(GERMAN, r, strict=True)) for r in ROWS]),
        IN_GERMAN,
        None,
    ),
    "named": ("Titel\n" + table(ROWS, GERMAN, delimiter=";"), IN_GERMAN, None),
    "named in a workbook": (workbook(x=[GERMAN, *ROWS]), IN_GERMAN, None),
    "numbered": (table(ROWS, GERMAN), BY_NUMBER, None),
    "no header": (table(ROWS[1:], ROWS[0], delimiter="\t"), BY_NUMBER, None),
    "no header in a workbook": (workbook(x=ROWS), BY_NUMBER, None),
    "chapters with ends": ("Soup\n0:02 - 0:06 chop it\n[0:08-0:20] fry it", [], None),
    "frames": (table(FRAMES), AT_25, None),
    "frames, seconds long": (with_column(FRAMES, "duration", 30), AT_25, 30),
    "frames, frames long": (with_column(FRAMES, "duration", 750), AT_25, 30),
    "frame columns": (
        with_column(FRAMES, "FPS", 25, ("video", "start_frame", "Frame end", "caption")),
        [],
        None,
    ),
    "frames by their fit": (
        table([(*row, 25, 30) for row in FRAMES], (*HEADER, "fps", "duration")),
        [],
        30,
    ),
    "frames in JSON": (activitynet(FRAMES, duration=30), AT_25, 30),
    "frames at JSON's rate": (activitynet(FRAMES, fps=25), ["--time-unit=frames"], None),
    "frames by their fit in JSON": (activitynet(FRAMES, fps=25, duration=30), [], 30),
    "seconds beside a rate": (activitynet(ROWS, fps=25), [], None),
    "seconds beside a frame count": (activitynet(ROWS, fps=25, num_frames=750), [], None),
    "milliseconds": (with_column(MILLISECONDS, "duration", 300_000), IN_MS, 300),
    "milliseconds, seconds long": (activitynet(MILLISECONDS, duration=30), IN_MS, 30),
    "milliseconds with lengths": (
        table([(*row, row[2] - row[1]) for row in MILLISECONDS], (*HEADER, "duration")),
        IN_MS,
        None,
    ),
    "Charades in frames": ("a 50 150##chop it\na 200 500##fry it", AT_25, None),
}


@pytest.mark.parametrize("form", READINGS)
def test_the_same_events(write, capsys, form):
    content, flags, duration = READINGS[form]
    assert densecue_json(capsys, "inspect", write(content), *flags) == by_video(ROWS, duration)


REFUSALS = {
    "probably in milliseconds": (activitynet(MILLISECONDS, duration=30), []),
    "probably frame numbers": (with_column(FRAMES, "duration", 21), []),
    "seem to start at 1:00:00": (activitynet([("a", 3602, 3606, "x")], duration=30), []),
    "not clear whether its times are seconds or frames": (activitynet(FRAMES, fps=25), []),
    "no frame rate is given": (activitynet(FRAMES), ["--time-unit=frames"]),
    "captions look like times, such as '00:02.5'": (table([("a", 0, 1, "00:02.5")]), []),
    "'label' holds no words": ("video,start,end,label,kind\na,0,1,7,chop\n", []),
    "'id' seems to name the rows": ("id,start,end,text\nx,0,1,a\ny,1,2,b\nz,3,4,c\n", []),
    "has no caption ('Wie') column": (table(ROWS), columns(caption="Wie")),
    "0 columns are named 'Dauer'": (table(ROWS), columns(duration="Dauer")),
    "expected ROLE=NAME": (table(ROWS), ["--column=text=x"]),
    "should be an encoding": (table(ROWS), ["--encoding=klingon"]),
    "damaged ascii at byte": (table(), ["--encoding=ascii"]),
    "starts before the chapter above": ("0:00 a\n1:00 b\n0:30 c", []),
    "record 2: the caption is missing": (
        json.dumps([RECORDS[0], {"video": "a", "start": 0, "end": 1}]),
        [],
    ),
    "line 1: expected a line such as": ("Intro 0:00\n0:10 a\n0:20 b", []),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_the_cause_is_named(write, capsys, cause):
    content, flags = REFUSALS[cause]
    assert cause in refusal(capsys, "inspect", write(content), *flags)


def test_a_named_encoding_is_taken_without_a_warning(write, capsys):
    rows = [("a", 0, 1, "Muž krájí čočku")]
    name = write(table(rows).encode("iso8859-2"))
    _, output, error = run(capsys, "inspect", name, "--encoding=iso8859-2", "--json")
    assert json.loads(output) == by_video(rows)
    assert "Warning" not in error


@pytest.mark.parametrize("caption", ["naïve piñata", "180°C", "5€", "œuf à côté"])
def test_a_few_accents_are_western(tmp_path, caption):
    rows = [("a", 0, 1, caption)]
    assert read(tmp_path, table(rows).encode("cp1252")) == by_video(rows)


def test_the_end_mark_of_dos_is_dropped(tmp_path):
    assert read(tmp_path, table().encode("cp1252") + b"\x1a") == by_video()


def test_an_unsure_code_page_is_refused_until_named(write, capsys):
    rows = [("a", 0, 1, "città è così")]
    name = write(table(rows).encode("cp1252"))
    assert "or Western Europe's cp1252" in refusal(capsys, "inspect", name)
    assert densecue_json(capsys, "inspect", name, "--encoding=cp1252") == by_video(rows)


def test_whole_minutes_in_a_workbook_are_refused_until_confirmed(write, capsys):
    row = ["a", (time(0, 5), "h:mm:ss"), (time(1, 30), "h:mm:ss"), "x"]
    name = write(workbook(x=[HEADER, row]))
    assert "every time is a whole minute" in refusal(capsys, "inspect", name)
    found = densecue_json(capsys, "inspect", name, "--time-unit=seconds")
    assert found == by_video([("a", 300, 5400, "x")])


def test_inspect_says_which_columns_it_took(write, capsys):
    name = write(table(ROWS, ("File", "from", "to", "Label")))
    line = "columns video = 'File', start = 'from', end = 'to', caption = 'Label'"
    assert line in run(capsys, "inspect", name)[1]
    _, output, error = run(capsys, "inspect", name, "--json")
    assert json.loads(output) == by_video(ROWS)
    assert line in error


def test_prepare_takes_the_format_from_a_card_or_flags_and_says_so(write, capsys, tmp_path):
    np.savez("f.npz", a=np.ones((21, 2)))
    write(table(FRAMES, GERMAN))
    write("Beginn;Ende;Satz\n500;1500;los\n", "a.csv")
    card = """
        splits: {train: a.txt}
        features: {path: f.npz, fps: 1}
        annotation_format: {columns: {video: Film, start: Von, end: 3, caption: Was}}
        speech: a.csv
        speech_format: {columns: {start: Beginn, end: Ende, caption: Satz}, time_unit: milliseconds}
    """
    assert "probably frame numbers" in refusal(capsys, "prepare", write(card, "card.yaml"))
    for _ in ("written", "cached"):
        assert "end = 'Bis', caption = 'Was'" in run(capsys, "prepare", "card.yaml", *AT_25)[1]
    in_frames = {"annotation_format": {"time_unit": "frames", "frame_rate": 25}}
    ((video, events),) = prepare_shards(load_card("card.yaml", in_frames), tmp_path).records(
        "train"
    )
    assert events == tuple(Event(*row[1:]) for row in ROWS)
    assert video.speech == (Event(0.5, 1.5, "los"),)


def test_a_folders_card_keeps_the_format_and_finds_the_splits(write, tmp_path):
    from densecue.data.own_card import OwnCard

    rows = [(*ROWS[0], "train"), ("b", 0, 1, "x", "val")]
    named = {"columns": dict(zip((*HEADER, "split"), (*GERMAN, "Teil"), strict=True))}
    name = write(table(rows, (*GERMAN, "Teil")))
    own = OwnCard(tmp_path, [name], {"annotation_format": named}, tmp_path, lambda: True)
    own.write()
    card = load_card(str(own.path))
    assert card.annotation_format.columns.caption == "Was"
    assert card.splits["val"] == [f"{tmp_path / name}#val"]


def test_a_new_reader_does_not_reuse_shards(write, tmp_path, monkeypatch):
    np.savez("f.npz", a=np.ones((21, 2)))
    write(table(ROWS))
    card = load_card(write("{splits: {train: a.txt}, features: {path: f.npz, fps: 1}}", "c.yaml"))
    folder = prepare_shards(card, tmp_path).folder
    monkeypatch.setattr("densecue.data.prepare.READER_VERSION", 0)
    assert prepare_shards(card, tmp_path).folder != folder


def test_score_names_the_format_of_each_side(write, capsys):
    files = [write(table(MILLISECONDS), "p.csv"), "--references", write(table(FRAMES, GERMAN))]
    flags = [*IN_GERMAN, *AT_25, "--metrics=f1"]
    assert "may not be seconds" in refusal(capsys, "score", *files, *flags)
    scores = densecue_json(capsys, "score", *files, *flags, "--prediction-time-unit=milliseconds")
    assert (scores["f1"], scores["notes"]) == (100, [])


@pytest.mark.parametrize(
    ("predicted", "references", "cause"),
    [
        (MILLISECONDS, ROWS, "p.csv: 2 of 2 events fall outside .* --prediction-time-unit"),
        (ROWS, FRAMES, "a.txt: 2 of 2 events fall outside .* frame numbers"),
        ([("a", 0, 1, "0:07")], ROWS, "p.csv: 1 of 1 captions look like times"),
    ],
)
def test_score_refuses_what_cannot_be_meant(write, capsys, predicted, references, cause):
    files = write(table(predicted), "p.csv"), write(activitynet(references, duration=21))
    error = refusal(capsys, "score", files[0], "--references", files[1], "--metrics=f1")
    assert re.search(cause, error)
    with pytest.raises(InputError, match=cause.removeprefix("p.csv")):
        densecue.score(*files, metrics="f1")


def test_a_table_of_speech_in_seconds_is_not_taken_for_whispers(write, tmp_path):
    assert read_speech(tmp_path / write("start\tend\ttext\n0\t4\tgo\n")) == {
        "a": (Event(0, 4, "go"),)
    }


def test_a_small_file_takes_little_memory(write, tmp_path):
    path = tmp_path / write(table(ROWS))
    read_annotations(path)  # Imports are not counted.
    tracemalloc.start()
    try:
        read_annotations(path)
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16-le"])
def test_a_stray_control_character_does_not_hide_the_encoding(tmp_path, encoding):
    text = table(ROWS * 10) + "a,1,2,café\x07\x01\n"
    assert decode(text.encode(encoding), tmp_path) == text
