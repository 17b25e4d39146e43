"""Chapters, and subtitles in lines that can be read."""

import re
from itertools import pairwise

import av
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from densecue import Event, InputError
from densecue.formats.annotations import read_annotations
from densecue.formats.chapters import ffmetadata, youtube_chapters
from densecue.formats.predictions import srt, webvtt
from densecue.formats.subtitles import read_subtitles


def starts(text):
    clocks = re.findall(r"^((?:\d+:)?\d+:\d\d) \S", text, re.MULTILINE)
    assert len(clocks) == len(text.splitlines())
    return [sum(int(n) * 60**i for i, n in enumerate(c.split(":")[::-1])) for c in clocks]


def test_chapters_start_at_zero_and_a_short_event_joins_a_longer_one(tmp_path):
    events = [
        Event(3700.2, 3720, "Serve <hot>\nat once"),
        Event(4, 40, "Chop"),
        Event(50, 52, "Wipe"),
        Event(53, 70, "Fry"),
        Event(610, 3000, "Bake"),
        Event(3000, 3600, "Bake"),
        Event(3725, 3730, "Wave"),
    ]
    text = youtube_chapters(events, 3730)
    assert text == "0:00 Chop\n0:50 Fry\n10:10 Bake\n1:01:40 Serve ＜hot＞ at once\n"
    (tmp_path / "cake.txt").write_text(text, encoding="utf-8")
    assert [e.start for e in read_annotations(tmp_path / "cake.txt")["cake"].events] == starts(text)


@given(
    st.lists(st.tuples(st.floats(0, 200), st.floats(0, 90), st.sampled_from("abcde ")), max_size=30)
)
def test_chapters_keep_youtubes_rules_or_say_why_not(drawn):
    events = [Event(start, min(200, start + length), text) for start, length, text in drawn]
    try:
        times = starts(youtube_chapters(events, 200))
    except InputError as error:
        assert re.match("YouTube needs 3 chapters of 10 s or more.* make [012]", str(error))  # noqa: PT017
        return
    assert (times[0], len(times) >= 3) == (0, True)
    assert all(later - earlier >= 10 for earlier, later in pairwise([*times, 200]))


def test_short_events_make_as_many_chapters_as_can_be_and_a_description_holds():
    def every_five_seconds(duration):
        return [
            Event(t, t + 5, f"Step {t} of the lecture") for t in range(0, duration, 5)
        ], duration

    assert starts(youtube_chapters(*every_five_seconds(30))) == [0, 10, 20]
    with pytest.raises(InputError, match="the 5 events of these 25 s make 2"):
        youtube_chapters(*every_five_seconds(25))
    assert 4000 < len(youtube_chapters(*every_five_seconds(7200))) <= 5000


def test_ffmpeg_reads_its_chapters_with_their_titles_as_written(tmp_path):
    titles = ["a=b; #1 \\", "[CHAPTER] 切る", "End"]
    events = [Event(1 + 3 * n, 3 + 3 * n, title) for n, title in enumerate(titles)]
    (tmp_path / "chapters").write_text(ffmetadata(events, 9.5), encoding="utf-8")
    with av.open(tmp_path / "chapters", format="ffmetadata") as container:
        found = [
            (c["start"], c["end"], c["metadata"]["title"].strip()) for c in container.chapters()
        ]
    assert found == [(0, 4000, titles[0]), (4000, 7000, titles[1]), (7000, 9500, titles[2])]


@pytest.mark.parametrize(("write", "suffix"), [(srt, ".srt"), (webvtt, ".vtt")])
@pytest.mark.parametrize(
    ("caption", "count"),
    [
        ("A cook chops an onion.", 1),
        ("A cook chops two red onions on a wooden board [bold] :smile:", 2),
        (
            "A cook in a white apron chops two red onions and puts them in a pan with number 12",
            3,
        ),
        ("厨师在木板上切两个红洋葱，然后把它们放进热锅里翻炒到金黄色为止。", 2),
        ("Повар режет две красные луковицы на деревянной доске", 2),
    ],
)
def test_subtitles_have_even_short_lines_and_read_back_whole(
    tmp_path, write, suffix, caption, count
):
    text = write([Event(0, 5, caption)])
    widths = [cell_len(line) for line in text.strip().partition(":05")[2].splitlines()[1:]]
    assert len(widths) == count
    assert 0.6 * max(widths) < min(widths) <= max(widths) <= 42
    (path := tmp_path / f"a{suffix}").write_text(text, encoding="utf-8")
    assert read_subtitles(path) == (Event(0, 5, caption),)
