import json

import pytest

from densecue import InputError
from densecue.formats.listings import read_video_list

TIMED = {"007": 61.5, "b c": 5.0}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b'{"007": 61.5, "b c": 5}', TIMED),
        (b'{"database": {"007": {"duration": 61.5}, "b c": {"duration": 5}}}', TIMED),
        (b'["007", "b c"]', dict.fromkeys(TIMED)),
        (b"007\r\nb c\r\n\r\n", dict.fromkeys(TIMED)),
        (b"video_id\n007\nb c", dict.fromkeys(TIMED)),
        (b"\xef\xbb\xbfVideo,Duration\r\n007,1:01.5\r\nb c, 5\r\n,\r\n", TIMED),
        (b"duration;id\n61,5;007\n5;b c\n", TIMED),
        ("video\tlength\r\n007\t61.5\r\nb c\t5\r\n".encode("utf-16"), TIMED),
    ],
)
def test_lists_as_people_save_them(tmp_path, content, expected):
    (tmp_path / "list").write_bytes(content)
    assert read_video_list(tmp_path / "list") == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "lists no video"),
        ("a,5\nb,6\n", "its header is 'a', '5'"),
        ("video,duration_ms\na,5000\n", "its header is"),
        ("video,duration\na,5,5\n", "has 3 cells, not 2"),
        ("video,duration\na,5\na,6\n", "two durations"),
        ('{"a": "long"}', "the duration of a"),
        ('[{"id": "a"}]', "is no video's id"),
    ],
)
def test_anything_else_names_the_cause(tmp_path, content, cause):
    (tmp_path / "list").write_text(content)
    with pytest.raises(InputError, match=cause):
        read_video_list(tmp_path / "list")


def test_one_subset_of_a_publishers_file(tmp_path):
    videos = {"a": {"duration": 1, "subset": "training"}, "b": {"duration": 2, "subset": "testing"}}
    (tmp_path / "all.json").write_text(json.dumps({"database": videos}))
    assert read_video_list(tmp_path / "all.json", "testing") == {"b": 2}
