import json

import pytest

from densecue import Event, InputError
from densecue.formats.annotations import read_annotations, read_speech
from densecue.formats.listings import read_captions
from tests.data.commands import CASES
from tests.local import densecue_json

VIDEO = {"duration": 9.5, "timestamps": [[4, 12], [3, 3]], "sentences": [" b\n", "é"]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_inspect_shows_a_file_unaltered(tmp_path, capsys, encoding):
    content = {"00607": VIDEO, "1E5": {"timestamps": [], "sentences": []}}
    (tmp_path / "a.json").write_text(json.dumps(content, ensure_ascii=False), encoding)
    content["1E5"]["duration"] = None
    assert densecue_json(capsys, "inspect", tmp_path / "a.json") == content


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("{", "not valid JSON"),
        ("[]", "expected the layout"),
        ("{}", "holds no video"),
        ('{"a": {}, "a": {}}', "the key 'a' appears twice"),
        ("[" * 100_000, "nested too deeply"),
        ({"a": {"sentences": []}}, 'video a: "timestamps" is missing'),
        ({"a": {**VIDEO, "sentences": ["x"]}}, '2 in "timestamps" but 1 in "sentences"'),
        ({"a": {**VIDEO, "timestamps": [[1], [1, 2]]}}, "timestamp 1 is [1]"),
        ({"a": {**VIDEO, "timestamps": [[1, 2], [1, None]]}}, "the end of event 2 is None"),
        ({"a": {**VIDEO, "duration": float("nan")}}, "video a: duration is nan"),
        ({"a": {**VIDEO, "sentences": ["x", 3]}}, "the text of event 2 is 3"),
        ({"a": 1, "b": 2}, "2 problems"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_faults_are_named(tmp_path, content, message):
    path = tmp_path / "a.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(InputError) as error:
        read_annotations(path)
    assert message in str(error.value)
    assert str(path) in str(error.value)


def test_youcook2s_own_file_holds_the_same_events(real_data):
    own = real_data / "youcook2/youcookii_annotations_trainval.json"
    converted = read_annotations(real_data / "youcook2/val.json")
    published = read_annotations(own, "validation")
    assert {f"v_{id_}": a.events for id_, a in published.items()} == {
        id_: a.events for id_, a in converted.items()
    }
    assert len(read_annotations(own)) == 1333 + 457
    with pytest.raises(InputError, match="Did you mean training"):
        read_annotations(own, "train")


def test_real_transcripts_load(real_data):
    speech = read_speech(real_data / "youcook2/val_speech.json")
    assert len(speech) == 402
    assert all(isinstance(line, Event) for lines in speech.values() for line in lines)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.txt", "\ufeffa  dog\r\n\r\na cat\r\n"),
        ("c.tsv", "a dog\thttp://example.org/1\na cat\thttp://example.org/2\n"),
        ("c.json", '["a dog", "a cat"]'),
        ("c.json", '{"images": [], "annotations": [{"caption": "a dog"}, {"caption": "a cat"}]}'),
    ],
)
def test_caption_files(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_captions(tmp_path / name) == [("", "a dog"), ("", "a cat")]


def test_a_caption_store_keeps_the_ids_of_a_file_that_looks_like_cocos():
    assert read_captions(CASES / "vtg_references.json") == [
        ("AAAAAAAAAAA.mp4", "rinse the leek"),
        ("AAAAAAAAAAA.mp4", "slice the leek"),
    ]
