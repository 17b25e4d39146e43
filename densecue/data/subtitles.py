"""Read SRT and WebVTT: each cue is an event, and its text has no markup."""

import html
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from densecue.data.formats.problems import Problems, shown
from densecue.data.formats.text import read_text
from densecue.data.formats.times import check_event_count, video_time
from densecue.errors import InputError, raise_problems
from densecue.schema import Event

SUBTITLE_SUFFIXES = (".srt", ".vtt")

_TIME = r"\d+:\d+[\d:.,]*"
# Also matches a timing with a damaged arrow or time, which must not pass for text.
_TIMING_LIKE = re.compile(
    rf"(?:-?\d[\d:.,]*\s*)?-->|\S*:\S*\s*-->|{_TIME}\s*[-–—=]*[>→]|\d+:\d+:\d+[.,]\d"
)
_TIMING = re.compile(r"(\S+?)\s*-->\s*(\S+)")
_NO_CUE = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)(\s|$)")
_WORD_TIME = re.compile(r"<\d+:[\d:.]+>")
_MARKUP = re.compile(
    r"<rt>[^<]*|</?(?:[biucvs]|font|lang|ruby|rt|span|em|strong)(?:[.\s][^<>]*)?>|\{\\[^{}]*\}",
    re.IGNORECASE,
)
_LINE_BREAK = re.compile(r"<br ?/?>|\\N")
_LONGEST_TIMING = 200


def read_subtitles(path: Path) -> tuple[Event, ...]:
    """The cues of one file, in its order. A silent video's file may have none."""
    return parse_subtitles(read_text(path), path)


def read_subtitle_folder(folder: Path) -> dict[str, tuple[Event, ...]]:
    """The cues of each `<id>.srt` and `<id>.vtt` in a folder."""
    files: dict[str, list[Path]] = defaultdict(list)
    for file in sorted(folder.iterdir()):
        # macOS leaves a `._` file beside each one that it copies.
        if file.suffix.lower() in SUBTITLE_SUFFIXES and not file.name.startswith("._"):
            files[file.stem].append(file)
    if not files:
        raise InputError(f"{folder} holds no .srt or .vtt file")
    videos, problems = {}, []
    for video_id, (first, *others) in files.items():
        try:
            videos[video_id] = read_subtitles(first)
            for other in others:
                if read_subtitles(other) != videos[video_id]:
                    raise InputError(f"{first.name} and {other.name} differ; keep one")
        except InputError as error:
            problems.append(str(error))
    raise_problems(str(folder), problems)
    return videos


def is_subtitles(head: str) -> bool:
    """Judged by the start of a file."""
    return bool(re.search(rf"^ *(WEBVTT|{_TIME} *-->)", head, re.MULTILINE))


def parse_subtitles(text: str, path: Path) -> tuple[Event, ...]:
    is_vtt = text.lstrip().startswith("WEBVTT")
    # YouTube's automatic captions time each word, and show each line again in the next cue.
    rolls = is_vtt and "<c>" in text and bool(_WORD_TIME.search(text))
    problems = Problems(path)
    events: list[Event] = []
    previous: list[str] = []
    count = 0
    for count, (number, timing, written) in enumerate(_cues(text, is_vtt, problems), 1):
        check_event_count(count, str(path))
        lines = [plain for line in written if (plain := _plain(line))]
        new = lines[1:] if rolls and lines[:1] == previous[-1:] else lines
        previous = lines
        with problems.at(f"line {number}"):
            times = _TIMING.match(timing[:_LONGEST_TIMING])
            if not times or not all(":" in time for time in times.groups()):
                raise InputError(f"expected 00:01:30,500 --> 00:01:32,000, not {shown(timing)}")
            start, end = (time.rstrip(",.") for time in times.groups())
            span = video_time(start, "the start"), video_time(end, "the end")
            if new:
                events.append(Event(*span, " ".join(new)))
    problems.raise_any()
    if not count and not is_vtt and text.strip():
        raise InputError(f"{path} is neither SRT nor WebVTT: no line is START --> END")
    return tuple(events)


def _cues(text: str, is_vtt: bool, problems: Problems) -> Iterator[tuple[int, str, list[str]]]:
    """Each cue's line number, timing and lines. Blank lines may be missing, or within a cue."""
    lines = ["", "", *(line.strip() for line in text.split("\n")), ""]
    is_timing = [bool(_TIMING_LIKE.match(line[:_LONGEST_TIMING])) for line in lines]
    cue: tuple[int, str, list[str]] | None = None
    in_note = False
    for index, line in enumerate(lines[:-1]):
        opens_block = not lines[index - 1]
        if is_timing[index] and (not in_note or "-->" in line):
            if cue:
                yield cue
            cue, in_note = (index - 1, line, []), False
        elif not line:
            in_note = False
        elif in_note or (is_vtt and opens_block and _NO_CUE.match(line)):
            in_note = True
        elif not _is_cue_name(lines, is_timing, index, is_vtt):
            # Other text after a blank line is SRT's title, or more of the cue before it.
            if opens_block and (not cue or cue[2]) and (is_vtt or line.isdecimal()):
                problems.add(f"line {index - 1}", f"the cue {shown(line)} has no START --> END")
            if cue:
                cue[2].append(line)
    if cue:
        yield cue


def _is_cue_name(lines: list[str], is_timing: list[bool], index: int, is_vtt: bool) -> bool:
    is_number, opens_block = lines[index].isdecimal(), not lines[index - 1]
    if is_timing[index + 1]:
        return is_number or (is_vtt and opens_block)
    # Double spacing puts a blank line between a cue's number and its timing.
    spaced = not lines[index + 1] and is_timing[index + 2 : index + 3] == [True]
    return is_number and opens_block and spaced and not is_timing[index - 2]


def _plain(line: str) -> str:
    line = _MARKUP.sub("", _WORD_TIME.sub("", _LINE_BREAK.sub(" ", line)))
    # Only whole entities: `html.unescape` would also change `R&notes`.
    return " ".join(re.sub(r"&#?\w{1,8};", lambda entity: html.unescape(entity[0]), line).split())
