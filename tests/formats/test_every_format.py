"""What holds for every annotation format: detection, encodings, ViTT's sets, and the limits."""

import json
import logging

import pytest

import densecue
from densecue import Event, InputError
from densecue.formats.annotations import read_annotation_sets, read_annotations, with_duration
from densecue.formats.listings import read_captions
from densecue.formats.predictions import read_predictions, write_predictions
from densecue.formats.text import MAX_EVENTS_PER_VIDEO, MAX_FILE_BYTES, MAX_NESTING
from tests.formats import samples
from tests.formats.samples import HEADER, ROWS, by_video, read, table, vitt, workbook
from tests.local import densecue_json

TEXTS = {
    "a.json": json.dumps(by_video(), ensure_ascii=False),
    "youcook2.json": samples.youcook2(),
    "a.txt": samples.charades(),
    "a.csv": table(),
    "a.tsv": table(delimiter="\t"),
    "a.srt": samples.srt(),
    "a.vtt": samples.vtt(),
}


def expected(name):
    return by_video([("a", *row[1:]) for row in ROWS] if name[-3:] in ("srt", "vtt") else ROWS)


@pytest.mark.parametrize("name", TEXTS)
def test_encodings_and_line_ends_change_nothing(tmp_path, name):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"):
        for line_end in ("\n", "\r\n", "\r", "\r\r\n"):
            content = TEXTS[name].replace("\n", line_end).encode(encoding)
            assert read(tmp_path, content, name) == expected(name), (encoding, line_end)


@pytest.mark.parametrize("name", TEXTS)
def test_the_content_decides_the_format(tmp_path, name):
    for other in ("a", "a.json", "a.csv", "a.srt", "a.xlsx"):
        assert read(tmp_path, TEXTS[name], other) == expected(name), other


@pytest.mark.parametrize(
    ("encoding", "caption"),
    [
        ("cp1252", "Die Soße köchelt, ½ Löffel"),
        ("cp1250", "Mężczyzna kroi cebulę, włącza kuchenkę i smaży ją na złoty kolor"),
        ("cp1251", "Мужчина режет лук и жарит его на сковороде"),
        ("cp1253", "Ένας άνδρας κόβει ένα κρεμμύδι και το τηγανίζει"),
        ("cp932", "男の人が玉ねぎを切ってフライパンで炒めます"),
        ("gb18030", "一个男人在厨房里切洋葱然后把它放进锅里"),
        ("cp949", "한 남자가 양파를 썰어서 프라이팬에 볶습니다"),
    ],
)
def test_a_windows_code_page_is_read_and_named(tmp_path, caplog, monkeypatch, encoding, caption):
    monkeypatch.setattr(logging.getLogger("densecue"), "propagate", True)
    rows = [("a", 0, 1, caption)]
    assert read(tmp_path, table(rows).encode(encoding)) == by_video(rows)
    assert f"was read as {encoding}" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (table().encode() + b"b,1,2,caf\xe9\n", "is UTF-8, but line 6 is not"),
        (table().encode("utf-16")[:-1], "damaged utf-16"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not a text file"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "an .xls or encrypted workbook"),
        (b"PK\x03\x04", "not a readable xlsx"),
        ("Dear all,\nthe videos are ready.\n", "in no format that densecue reads"),
        ('{"results": {"a": []}}', "holds predictions, not annotations"),
        ("a 0 1##x\n\nb 2##y\nc 1 z##y\n", "line 3: expected ID START END##sentence"),
        ("a 0 1 x\nb 0 1##y\n", "line 1: expected ID START END##sentence"),
        ("a 0 1##x\nc 1 z##y\n", "line 2: the end of the event is 'z'"),
        (vitt(("a", (0, "x")), ("b", (None, "y"))), "entry 2: timestamp 1 is None"),
        ('{"id": "a", "annota\n' + vitt(("b", (0, "y"))), "line 1: it is not valid JSON"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_faults_are_named(tmp_path, content, message):
    with pytest.raises(InputError) as error:
        read(tmp_path, content)
    assert message in str(error.value)
    assert "a.csv" in str(error.value)


def test_charades_text_may_have_a_title_spaces_in_ids_and_marks_in_sentences(tmp_path):
    text = "My notes\n\nmy clip\t0.0\t6.9 ## press ## twice \n"
    assert read(tmp_path, text, "a.txt") == by_video([("my clip", 0, 6.9, "press ## twice")])


def test_real_annotations_read_the_same_in_each_format(real_data, tmp_path):
    videos = json.loads((real_data / "charades/val.json").read_bytes())
    rows = [
        (video, *span, sentence.strip())
        for video, entry in videos.items()
        for span, sentence in zip(entry["timestamps"], entry["sentences"], strict=True)
    ]
    for content in (samples.charades(rows), table(rows), workbook(val=[HEADER, *rows])):
        assert read(tmp_path, content) == by_video(rows)


TIMELINES = vitt(
    ("a", (260, "Intro"), (20_000, "Outro"), (9_100, "Chop")),
    ("b", (0, "Only")),
    ("a", (500, "Start"), (12_000, "Cook")),
)


def test_vitts_events_end_where_the_next_starts_and_the_last_with_the_video(tmp_path, capsys):
    path = tmp_path / "ViTT-annotations.json"
    path.write_text(TIMELINES)
    shown = densecue_json(capsys, "inspect", path)
    assert shown == by_video(
        [
            ("a", 0.26, 9.1, "Intro"),
            ("a", 9.1, 20, "Chop"),
            ("a", 20, None, "Outro"),
            ("b", 0, None, "Only"),
        ]
    )
    assert read(tmp_path, json.dumps(shown), "again.json") == shown
    _, second = read_annotation_sets(path)
    assert list(second) == ["a"]
    assert with_duration(second["a"], 30).events == (Event(0.5, 12, "Start"), Event(12, 30, "Cook"))


@pytest.mark.parametrize("layout", ["{}", "[{}]"])
def test_a_vitt_entry_may_span_lines_and_give_a_duration(tmp_path, layout):
    entry = '{"id": 7, "duration": 9, "annotations": [\n{"timestamp": 1500, "tag": "x"}]}'
    assert read(tmp_path, layout.format(entry)) == by_video([("7", 1.5, 9, "x")], duration=9)


def test_each_of_vitts_sets_is_a_reference(tmp_path, capsys):
    (tmp_path / "a.jsonl").write_text(TIMELINES)
    as_second = {"v_a": [Event(0.5, 12, "x"), Event(12, 30, "y")], "b": [Event(0, 8, "z")]}
    write_predictions(tmp_path / "p.json", as_second)
    arguments = ("score", tmp_path / "p.json", "--references", tmp_path / "a.jsonl")
    scores = densecue_json(capsys, *arguments, "--metrics", "f1", "--allow", "open_ends")
    assert scores["f1"] == 100
    assert "does not say when 2 of its videos end" in scores["notes"][0]
    in_python = densecue.score(as_second, tmp_path / "a.jsonl", metrics="f1", allow="open_ends")
    assert in_python.to_json() == scores


def test_score_takes_a_tables_split_and_a_folder_of_subtitles(tmp_path):
    rows = [("a.mp4", 0, 4, "x", "val"), ("b.mp4", 0, 4, "y", "train")]
    (tmp_path / "all.csv").write_text(table(rows, (*HEADER, "split")))
    (tmp_path / "a.srt").write_text(samples.srt([("a", 0, 4, "x")]))
    for references in (f"{tmp_path}/all.csv#val", tmp_path):
        scores = densecue.score({"a": [Event(0, 4, "x")]}, references, metrics="f1")
        assert (scores.values, scores.coverage.reference_videos) == ({"f1": 100}, 1)


@pytest.mark.parametrize("name", ["a.json", "a.txt", "a.csv", "a.tsv"])
def test_a_caption_store_keeps_the_ids_of_any_annotation_file(tmp_path, name):
    (tmp_path / name).write_text(TEXTS[name])
    assert read_captions(tmp_path / name) == [(row[0], row[3]) for row in ROWS]


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    with (tmp_path / "a.json").open("wb") as stream:
        stream.truncate(MAX_FILE_BYTES + 1)
    for reader in (read_annotations, read_predictions, read_captions):
        with pytest.raises(InputError, match="larger than 1,024 MiB"):
            reader(tmp_path / "a.json")


def test_nesting_is_limited(tmp_path):
    def nested(levels):
        extra = "[" * (levels - 2) + "]" * (levels - 2)
        return f'{{"a": {{"timestamps": [], "sentences": [], "extra": {extra}}}}}'

    assert list(read(tmp_path, nested(MAX_NESTING))) == ["a"]
    with pytest.raises(InputError, match="nested too deeply: the limit is 64"):
        read(tmp_path, nested(MAX_NESTING + 1))


def test_a_videos_events_are_limited(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="more than 50,000 events"):
        read(tmp_path, json.dumps(by_video([("a", 0, 1, "x")] * (MAX_EVENTS_PER_VIDEO + 1))))
    monkeypatch.setattr("densecue.formats.times.MAX_EVENTS_PER_VIDEO", 3)
    for content in (
        vitt(("a", *[(0, "x")] * 4)),
        "video,start,end,caption\n" + "a,0,1,x\n" * 4,
        "a 0 1##x\n" * 4,
        "0:00 --> 0:01\n" * 4,
    ):
        with pytest.raises(InputError, match="more than 3 events"):
            read(tmp_path, content)


@pytest.mark.parametrize(
    "write", [table, samples.charades, samples.youcook2, samples.srt], ids=lambda w: w.__name__
)
def test_a_videos_length_is_limited(tmp_path, write):
    assert read(tmp_path, write([("a", 0, 86_400, "x")])) == by_video([("a", 0, 86_400, "x")])
    with pytest.raises(InputError, match="past the limit of 24 hours"):
        read(tmp_path, write([("a", 0, 86_401, "x")]))
