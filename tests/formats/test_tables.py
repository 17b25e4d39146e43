"""CSV, TSV and xlsx as people save them."""

import csv
import io
import re
import zipfile
from datetime import date, time, timedelta
from pathlib import Path

import pytest

from densecue import InputError
from densecue.formats.columns import SYNONYMS
from tests.formats.samples import HEADER, ROWS, by_video, clock, read, table, workbook

HEAD = "video,start,end,caption\n"


def comma(seconds):
    return str(seconds).replace(".", ",")


def milliseconds(seconds):
    return round(seconds * 1000)


SAME = {
    "semicolons": table(time=comma, delimiter=";"),
    "semicolons and points": table(delimiter=";"),
    "quoted decimal commas": table(time=comma),
    "thousands": table(time=lambda s: f"{s:,}"),
    "German thousands": table(time=lambda s: comma(f"{s:_}").replace("_", "."), delimiter=";"),
    "sep line": "sep=;\n" + table(time=comma, delimiter=";"),
    "sep line with its own mark": "sep=~\n" + table(delimiter="~"),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "hh:mm:ss.mmm": table(time=clock),
    "hh:mm:ss,mmm": table(time=lambda s: clock(s, ",")),
    "mm:ss": table(time=lambda s: f"{s // 60:.0f}:{s % 60:06.3f}"),
    "full-width": table(time=lambda s: "".join(chr(ord(c) + 0xFEE0) for c in clock(s))),
    "units in cells": table(time=lambda s: f"{s} s"),
    "milliseconds": table(ROWS, ("video", "Start (ms)", "end_ms", "caption"), milliseconds),
    "synonyms": table(ROWS, ("File Name", "BEGIN", "stopTime", "Event description")),
    "hints": table(ROWS, ("videoID", "Start time (mm:ss)", "End in seconds", "Caption text")),
    "title and blanks": 'My 5" clips; final\n\n,,,\n' + table().replace("\n", "\n\n,,,\n"),
    "comment and total": table() + "# checked\nTotal,64.6,4979.125,\n",
    "joined files": table(ROWS[:2]) + "\ufeff" + table(ROWS[2:]),
    "extra columns": table(
        [(*row, n, "x", 3) for n, row in enumerate(ROWS)], (*HEADER, "id", "label", "start_frame")
    ),
    "trailing delimiters": table().replace("\n", ",\n"),
    "lined up": table().replace('"\n', '"  \n').replace(",0", " ,  0"),
    "kept as text": table().replace("00607", '="00607"'),
    "lengths of events": table([(*r, r[2] - r[1]) for r in ROWS], (*HEADER, "duration")),
}


@pytest.mark.parametrize("form", SAME)
def test_the_clean_files_result(tmp_path, form):
    assert read(tmp_path, SAME[form]) == by_video()


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (
            HEAD + 'a,0,1,"two\r\nlines, ""quoted"" , so"',
            [("a", 0, 1, 'two\nlines, "quoted" , so')],
        ),
        (HEAD + "NA,0,1,null\nb.mp4,1,2,\n", [("NA", 0, 1, "null"), ("b.mp4", 1, 2, "")]),
        (HEAD + "a,999,1.250,x", [("a", 999, 1.25, "x")]),
        ("video;start;end;caption\na;1;1,250;x", [("a", 1, 1.25, "x")]),
        ("video;start;end;caption\na;1.250;3.500;x", [("a", 1.25, 3.5, "x")]),
        (",text,to,from,id\n0,x,2,1,a", [("a", 1, 2, "x")]),
        (
            'video\tstart\tend\tcaption\na\t0\t1\t"Go\nb\t1\t2\ta pan of 9"',
            [("a", 0, 1, '"Go'), ("b", 1, 2, 'a pan of 9"')],
        ),
    ],
)
def test_values(tmp_path, text, rows):
    assert read(tmp_path, text) == by_video(rows)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + 'a,900,"1,200",x', "row 2: the end is '1,200', which is ambiguous"),
        ("video;start;end;caption\na;900;1.200;x", "row 2: the end is '1.200', which is ambiguous"),
        ("video;start;end;caption\na;0,5;1.200;x", "row 2: the end is '1.200', which is ambiguous"),
        ("video,start_ms,end_ms,caption\na,1.500,3.000,x", "'1.500', which is ambiguous"),
        (HEAD + "a,00:00:01:12,5,x", "a timecode whose frame rate is unknown"),
        (HEAD + "a,1:75,5,x", "the start is '1:75', not a time"),
        (HEAD + "a,0,5,wash, then chop", "row 2: it has more cells than the header's 4"),
        (HEAD + "a,0,5,7,5,x", "row 2: it has more cells than the header's 4"),
        (HEAD + "a,0,5,x\nb,1", "row 3: it has 2 of the header's 4 cells"),
        ("Title\n\n" + HEAD + 'a,0,1,"x\ny"\n,1,2,y', "row 5: the video is empty"),
        (HEAD + "#NAME?,0,1,x", "the video is #NAME?, a spreadsheet's error"),
        (HEAD + 'a,0,1,x\nb,0,1,"open\nc,1,2,y', "row 3: its quotes do not pair up"),
        (HEAD + 'a,0,1,"open\nb,1,2,a pan of 9"', "row 2: a quote takes in the next row"),
        ("video,start,begin,end,caption\n", "both 'start' and 'begin' could be the start column"),
        ("video,start_frame,end_frame,caption\n", "has no start or end column"),
        (HEAD, "no row below its header"),
        (HEAD + "a,x,1,x\nb,1,y,x\nc,,1,x", "3 problems"),
        (HEAD + "a,x,1,x\n" * 5000, "read as far as row 1001: 1000 problems"),
        ("id,start,end,text,duration\na,0,1,x,9\na,1,2,y,8", "row 3: video a lasts 8 s here but 9"),
    ],
    ids=lambda value: value[-30:],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, text, message):
    with pytest.raises(InputError) as error:
        read(tmp_path, text)
    assert message in str(error.value)
    assert "a.csv" in str(error.value)


def test_duration_and_split_columns(tmp_path):
    text = (
        "video,start,end,caption,Duration,Split\na,0,9,x,9,Train\na,1,2,y,,train\nb,0,3,z,3,val\n"
    )
    assert read(tmp_path, text, subset="train") == by_video([("a", 0, 9, "x"), ("a", 1, 2, "y")], 9)
    assert list(read(tmp_path, text)) == ["a", "b"]
    with pytest.raises(InputError, match=r"no subset valid\. Did you mean val"):
        read(tmp_path, text, subset="valid")
    with pytest.raises(InputError, match="row 5: the split is empty"):
        read(tmp_path, text + "c,0,1,x,1,\n", subset="val")
    with pytest.raises(InputError, match="has no subsets"):
        read(tmp_path, table(), subset="val")


def test_a_workbook_with_notes_a_title_and_excels_own_times(tmp_path):
    rows = [
        ["Cooking clips"],
        [],
        [None, "Video ID", "Start", "End", "Caption", "Checked"],
        [None, (607, "00000"), (time(0), "h:mm"), (time(0, 0, 12, 500_000), "mm:ss.0"), ROWS[0][3]],
        [None, "00607", "1:01.1", (timedelta(seconds=1234.5), "[h]:mm:ss.0"), ROWS[1][3]],
        [],
        [None, "1E5", 3, 7.125, "A dog runs", date(2024, 1, 2)],
        [None, "-abc", "0,5", (time(1, 2, 5), "h:mm:ss"), ROWS[3][3]],
        [None, 12.0, 0, 1, 42],
    ]
    content = workbook(Notes=[["video", "see the next sheet"]], Clips=rows)
    assert read(tmp_path, content, "a.xlsx") == by_video([*ROWS, ("12", 0, 1, "42")])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["a", 0, (time(1, 30), "h:mm"), "x"], "the end is 1:30, which is ambiguous"),
        (["a", 0, (timedelta(hours=25, minutes=30), "[h]:mm:ss"), "x"], "the end is 91800 s, past"),
        (["a", 0, date(2024, 5, 1), "x"], "the end is the date 2024-05-01"),
        ([(100_000, "0.00E+00"), 0, 1, "x"], "the video is the number 1.00E.05"),
        ([7234567890123456000, 0, 1, "x"], "the video is the number 7.23E.18"),
        (["a", 0, "=B2+1", "x"], "the end is empty"),
    ],
)
def test_what_excel_has_changed_is_named(tmp_path, row, message):
    with pytest.raises(InputError, match=f"a.xlsx: sheet Clips, row 2: {message}"):
        read(tmp_path, workbook(Clips=[HEADER, row]), "a.xlsx")


def test_sheets_are_subsets(tmp_path):
    content = workbook(Train=[HEADER, *ROWS[:2]], Val=[HEADER, *ROWS[2:]])
    assert read(tmp_path, content) == by_video()
    assert read(tmp_path, content, subset="Val") == by_video(ROWS[2:])
    with pytest.raises(InputError, match="video 00607 is on sheet Old too"):
        read(tmp_path, workbook(Old=[HEADER, ROWS[0]], New=[HEADER, ROWS[0]]))


def test_a_workbook_cannot_unpack_without_bound(tmp_path, monkeypatch):
    content, changed = workbook(Clips=[HEADER, *ROWS]), io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(changed, "w") as new:
        for name in old.namelist():
            entities = b'<!DOCTYPE w [<!ENTITY a "aa">]>' if name.endswith("sheet1.xml") else b""
            new.writestr(name, entities + old.read(name))
    with pytest.raises(InputError, match="not a readable xlsx"):
        read(tmp_path, changed.getvalue())
    monkeypatch.setattr("densecue.formats.table_files.MAX_WORKBOOK_BYTES", len(content))
    with pytest.raises(InputError, match="unpacks to more than"):
        read(tmp_path, content)


def test_the_manual_lists_each_name_of_a_column_in_its_rank():
    page = (Path(__file__).parents[2] / "docs/formats.md").read_text()
    rows = re.findall(r"^\| (\w+)(?:, optional)? \| (`.*`) \|$", page, re.MULTILINE)
    listed = {
        role: tuple(re.sub("[ `]", "", group).replace(",", " ") for group in names.split(";"))
        for role, names in rows
    }
    assert {role: listed[role] for role in SYNONYMS} == SYNONYMS
