"""Read SRT and WebVTT: each cue is an event, and its text has no markup."""

import html
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from densecue.errors import InputError, raise_problems
from densecue.formats.problems import Problems, shown
from densecue.formats.rolling import Cue, cue_events
from densecue.formats.subtitle_names import readings, untagged
from densecue.formats.text import read_text
from densecue.formats.times import check_event_count, video_time
from densecue.identifiers import VIDEO_SUFFIXES
from densecue.schema import Event

SUBTITLE_SUFFIXES = (".srt", ".vtt")

_TIME = r"\d+:\d+[\d:.,]*"
_ARROW = r"[-–—=]*[>→]"
# Also matches a timing with a damaged arrow or time, which must not pass for text.
_TIMING_LIKE = re.compile(
    rf"(?:-?\d[\d:.,]*\s*)?-->|\S*:\S*\s*-->|{_TIME}\s*{_ARROW}|\d+:\d+:\d+[.,]\d"
)
# No caption looks like this: two times, which are all of the line or have fractions of a second.
_SURE_TIMING = re.compile(
    rf"{_TIME}\s*-->\s*({_TIME})?$|(?=.*\d[.,]\d)\S*\d:\S*\s*{_ARROW}\s*\S*\d:"
    rf"|(\d+:\d+:\d+[.,]\d+[-–—\s]*){{2}}$"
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


def read_subtitles(path: Path, encoding: str | None = None) -> tuple[Event, ...]:
    """The cues of one file, in its order. A silent video's file may have none."""
    return parse_subtitles(read_text(path, encoding), path)


def read_subtitle_folder(
    folder: Path, encoding: str | None = None, with_tagged: bool = False
) -> dict[str, tuple[Event, ...]]:
    """The cues of each video in a folder. `with_tagged` gives `clip.en` as well as `clip`."""
    files = _files_by_id(folder)
    if not files:
        raise InputError(f"{folder} holds no .srt or .vtt file, other than forced subtitles")
    videos, problems = {}, []
    for video_id, candidates in files.items():
        try:
            languages = {readings(file.stem)[video_id].language for file in candidates}
            if len(languages) > 1:
                raise InputError(
                    f"there are subtitles for {video_id} in {len(languages)} languages; keep one"
                )
            first = min(candidates, key=lambda file: len(file.stem))
            videos[video_id] = cues = read_subtitles(first, encoding)
            for other in candidates:
                is_twin = other != first and other.stem == first.stem
                if is_twin and read_subtitles(other, encoding) != cues:
                    raise InputError(f"{first.name} and {other.name} differ; keep one")
            if with_tagged:
                videos[first.stem] = cues
        except InputError as error:
            problems.append(str(error))
    raise_problems(str(folder), problems)
    return videos


def _files_by_id(folder: Path) -> dict[str, list[Path]]:
    # macOS leaves a `._` file beside each one that it copies.
    listed = [file for file in sorted(folder.iterdir()) if not file.name.startswith("._")]
    subtitles = [file for file in listed if file.suffix.lower() in SUBTITLE_SUFFIXES]
    videos = {file.stem for file in listed if file.suffix.lower() in VIDEO_SUFFIXES}
    unclaimed = {file.stem for file in subtitles} - videos
    files = defaultdict(list)
    for file in subtitles:
        tags = readings(file.stem)
        # A video named `talk.en.mp4` shows that the tag belongs to the id.
        video_id = next((id_ for id_ in tags if id_ in videos), untagged(file.stem))
        if not tags[video_id].is_forced:
            # Beside `clip.srt`, `clip.en.srt` may be another video's.
            files[file.stem if video_id in unclaimed else video_id].append(file)
    return {
        video_id: [file for file in found if file.stem == video_id] or found
        for video_id, found in files.items()
    }


def is_subtitles(head: str) -> bool:
    """Judged by the start of a file."""
    return bool(re.search(rf"^ *(WEBVTT|{_TIME} *-->)", head, re.MULTILINE))


def parse_subtitles(text: str, path: Path) -> tuple[Event, ...]:
    is_vtt = text.lstrip().startswith("WEBVTT")
    problems = Problems(path)
    cues: list[Cue] = []
    count = 0
    for count, (number, timing, written) in enumerate(_cues(text, is_vtt, problems), 1):
        check_event_count(count, str(path))
        lines = [plain for line in written if (plain := _plain(line))]
        with problems.at(f"line {number}"):
            times = _TIMING.match(timing[:_LONGEST_TIMING])
            if not times or not all(":" in time for time in times.groups()):
                raise InputError(f"expected 00:01:30,500 --> 00:01:32,000, not {shown(timing)}")
            start, end = (time.rstrip(",.") for time in times.groups())
            cues.append(Cue(video_time(start, "the start"), video_time(end, "the end"), lines))
    problems.raise_any()
    if not count and not is_vtt and text.strip():
        raise InputError(f"{path} is neither SRT nor WebVTT: no line is START --> END")
    # YouTube's automatic captions time each word.
    return cue_events(cues, is_vtt and "<c>" in text and bool(_WORD_TIME.search(text)))


def _cues(text: str, is_vtt: bool, problems: Problems) -> Iterator[tuple[int, str, list[str]]]:
    """Each cue's line number, timing and lines. Blank lines may be missing, or within a cue."""
    written = ["", "", *text.split("\n"), ""]
    lines = [line.strip() for line in written]
    is_timing = _timings(lines, is_vtt)
    cue: tuple[int, str, list[str]] | None = None
    in_note = False
    for index, line in enumerate(lines[:-1]):
        # YouTube opens a cue with a line of one space, which does not end it.
        is_padded = is_timing[index - 2] and bool(written[index - 1].strip("\r"))
        opens_block = not lines[index - 1] and not is_padded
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


def _timings(lines: list[str], is_vtt: bool) -> list[bool]:
    """Which lines are timings. One that only resembles them is text, unless a timing is due."""
    is_timing = [False] * len(lines)
    previous = 0
    for index, line in enumerate(lines):
        if not line:
            continue
        if _TIMING_LIKE.match(head := line[:_LONGEST_TIMING]):
            # The line before may be a cue's number or name, unless it is its first text.
            opens_block = not lines[previous - 1]
            has_name = lines[previous].isdecimal() or (is_vtt and opens_block)
            is_text = is_timing[previous - 2 if opens_block else previous - 1]
            is_due = not is_timing[previous] and (
                not lines[index - 1] or (has_name and not is_text)
            )
            is_timing[index] = is_due or bool(_SURE_TIMING.match(head))
        previous = index
    return is_timing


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
