"""Subtitles, as pysubs2 reads them, and what the tags in their file names say."""

import html
import io
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from iso639 import Lang, is_language
from pysubs2 import SSAEvent, SSAFile
from pysubs2.formats.subrip import SubripFormat
from pysubs2.formats.substation import parse_tags

from densecue.errors import InputError, raise_problems
from densecue.formats.text import Problems, read_text, shown
from densecue.formats.times import check_event_count, video_time
from densecue.identifiers import VIDEO_SUFFIXES
from densecue.schema import Event
from densecue.words import join_lines

SUBTITLE_SUFFIXES = (".srt", ".vtt", ".ass", ".ssa")
UNREAD_SUBTITLE_SUFFIXES = (".ttml", ".dfxp", ".sbv", ".smi", ".sub", ".scc", ".srv3", ".json3")

_FORCED = frozenset({"forced", "foreign", "signs"})
_FLAGS = _FORCED | {"sdh", "cc", "hi", "default", "full", "auto"}
# YouTube and Whisper use these, which are retired or have no two-letter code.
_OTHER_CODES = {"iw": "he", "jw": "jv", "fil": "tl", "yue": "yue", "haw": "haw"}
_CODE_LIKE = re.compile(r"[a-z]{2,3}(-\w+)?")

_TIME = r"\d+:\d[\w:.,]*"
# Words may follow two times only if they are a cue's settings, or if the times have fractions.
_START = rf"^(?=.{{,200}}$)(?=.*\d[.,]\d|.*:\S*\s*$)\s*{_TIME}(?=\s*-->\s*{_TIME})"
_TIMING_LIKE = re.compile(rf"\S*\s*-->|-?{_TIME}\s*[-–—=]*[>→]|\d+:\d+:\d+[.,]\d")
# No caption looks like this: two times with fractions, and a damaged arrow or none between them.
_DAMAGED_TIMING = re.compile(
    r"(?=.*\d[.,]\d)\S*\d:\S*\s*[-–—=]*[>→]\s*\S*\d:|(\d+:\d+:\d+[.,]\d+[-–—\s]*){2}$"
)
_VTT_BLOCK = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)(\s|$)")
_WORD_TIME = re.compile(r"<\d+:[\d:.]+>")
_MARKUP = re.compile(
    r"<rt>[^<]*|</?(?:[biucvs]|font|lang|ruby|rt|span|em|strong)(?:[.\s][^<>]*)?>|\{\\[^{}]*\}",
    re.IGNORECASE,
)

_ASS = re.compile(r"^ *(\[Script Info\] *$|Dialogue: *[\w=]*, *\d+:\d)", re.MULTILINE)
_ASS_FIELDS = "Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text"
_ASS_FORMAT = re.compile(r"Format: *\w+, *Start, *End,(?: *\w+,){6} *Text", re.IGNORECASE)
# Characters that Unicode keeps for a program's own use, which stand in for escaped braces.
_OPENING, _CLOSING = "\ufdd0", "\ufdd1"
# ASS counts hundredths of a second.
_TICK_SECONDS = 0.011
# YouTube holds a finished line alone for 10 ms before it rolls on.
_BLINK_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 0.25
_MOST_ROWS = 4


@cache
def language_code(tag: str) -> str | None:
    """`de` for `de`, `de-AT`, `ger`, `deu` or `German`. None for `und`, and for other words."""
    word = re.split(r"[-_]", tag)[0].lower()
    name = word if len(word) <= 3 else word.capitalize()
    return _OTHER_CODES.get(word) or (is_language(name) and Lang(name).pt1) or None


def language_name(tag: str) -> str:
    """In English, as a model is best told it."""
    code = language_code(tag)
    if code is None:
        raise InputError(f"{tag!r} is no language. Give a code such as de, or a name in English.")
    return str(Lang(code).name)


class Tags(NamedTuple):
    language: str | None = None
    is_forced: bool = False
    """Forced subtitles hold only signs and foreign lines."""


def readings(stem: str) -> dict[str, Tags]:
    """Each id that a subtitle file may serve, the longest first, and what the rest then says.

    The tags are flags and at most one language, in any order.
    """
    found, words = {stem: Tags()}, stem.split(".")
    for cut in range(len(words) - 1, 0, -1):
        tags = [word.lower() for word in words[cut:]]
        others = [word for word in words[cut:] if word.lower() not in _FLAGS]
        if len(others) > 1 or not all(language_code(w) or _CODE_LIKE.fullmatch(w) for w in others):
            break
        # `hi` alone is Hindi. Beside a language, it marks a file for the hard of hearing.
        language = language_code(others[0]) if others else "hi" if "hi" in tags else None
        found[".".join(words[:cut])] = Tags(language, not _FORCED.isdisjoint(tags))
    return found


def untagged(stem: str) -> str:
    """The id, where no list of videos can tell: only a known language or flag is taken off."""
    ids = (
        video_id
        for video_id in readings(stem)
        if (first := stem[len(video_id) + 1 :].split(".")[0]).lower() in _FLAGS
        or language_code(first)
    )
    return min(ids, key=len, default=stem)


def read_subtitles(path: Path, encoding: str | None = None) -> tuple[Event, ...]:
    """The cues of one file, in its order. A silent video's file may have none."""
    return parse_subtitles(read_text(path, encoding), path)


def has_subtitles(folder: Path) -> bool:
    return any(file.suffix.lower() in SUBTITLE_SUFFIXES for file in folder.glob("[!.]*"))


def read_subtitle_folder(
    folder: Path, encoding: str | None = None, with_tagged: bool = False
) -> dict[str, tuple[Event, ...]]:
    """The cues of each video in a folder. `with_tagged` gives `clip.en` as well as `clip`."""
    files = _files_by_id(folder)
    if not files:
        raise InputError(f"{folder} holds no .srt, .vtt or .ass file, other than forced subtitles")
    videos, problems = {}, []
    for video_id, candidates in files.items():
        try:
            languages = {readings(file.stem)[video_id].language for file in candidates}
            if len(languages) > 1:
                raise InputError(
                    f"there are subtitles for {video_id} in {len(languages)} languages; keep one"
                )
            # ASS rounds its times and adds signs, so a plain file is preferred.
            plain = [file for file in candidates if file.suffix.lower() in (".srt", ".vtt")]
            first, *others = sorted(plain or candidates, key=lambda file: len(file.stem))
            videos[video_id] = cues = read_subtitles(first, encoding)
            for other in others:
                if other.stem == first.stem and read_subtitles(other, encoding) != cues:
                    raise InputError(f"{first.name} and {other.name} differ; keep one")
            if with_tagged:
                videos[first.stem] = cues
        except InputError as error:
            problems.append(str(error))
    raise_problems(str(folder), problems)
    return videos


def _files_by_id(folder: Path) -> dict[str, list[Path]]:
    listed = sorted(folder.glob("[!.]*"))  # macOS leaves a `._` file beside each one it copies.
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
    for file in listed:
        if file.suffix.lower() in UNREAD_SUBTITLE_SUFFIXES and untagged(file.stem) not in files:
            raise InputError(f"{file} is in a form that is not read; convert it to SRT")
    return {id_: [f for f in found if f.stem == id_] or found for id_, found in files.items()}


def is_ass(head: str) -> bool:
    return bool(_ASS.search(head))


def is_subtitles(head: str) -> bool:
    """Judged by the start of a file."""
    return is_ass(head) or bool(re.search(rf"^ *(WEBVTT|{_TIME} *-->)", head, re.MULTILINE))


def parse_subtitles(text: str, path: Path) -> tuple[Event, ...]:
    is_vtt = text.lstrip().startswith("WEBVTT")
    # pysubs2 warns of fields that are not read here, such as margins.
    with warnings.catch_warnings(action="ignore"):
        if is_ass(text):
            events = _spoken(_ass_dialogue(text, path))
            check_event_count(len(events), str(path))
            return events
        subtitles, cues_alone = SSAFile(), "\n".join(_cue_lines(text, is_vtt, path))
        _CueFormat.from_file(subtitles, io.StringIO(cues_alone), "srt", keep_html_tags=True)
    check_event_count(len(subtitles), str(path))
    if not subtitles and not is_vtt and text.strip():
        raise InputError(f"{path} is neither SRT nor WebVTT nor ASS: no line is START --> END")
    cues = [
        _Cue(cue.start / 1000, cue.end / 1000, _filled(map(_plain, cue.text.split(r"\N"))))
        for cue in subtitles
    ]
    # YouTube's automatic captions time each word.
    return _unrolled(cues, is_vtt and "<c>" in text and bool(_WORD_TIME.search(text)))


def track_events(packets: Iterable[tuple[float, float, str]]) -> tuple[Event, ...]:
    """The speech of a video's text track, from each packet's start, end and ASS event.

    FFmpeg decodes every kind of text track to ASS events, whose text follows eight other fields.
    """
    return _spoken(
        SSAEvent(round(1000 * start), round(1000 * end), event.split(",", 8)[-1])
        for start, end, event in packets
    )


class _CueFormat(SubripFormat):
    """SRT and WebVTT. The stock formats take any line that holds two times for a timing."""

    TIMESTAMP = re.compile(rf"{_START}|(?<=-->)\s*{_TIME}")

    @staticmethod
    def timestamp_to_ms(groups: Sequence[str]) -> int:
        return round(1000 * _seconds(str(groups), "a time"))


def _seconds(time: str, name: str) -> float:
    return video_time(time.strip().rstrip(",."), name)


def _cue_lines(text: str, is_vtt: bool, path: Path) -> Iterator[str]:
    """Timings and text alone. pysubs2 would add a note or a damaged cue to the cue before it."""
    lines, problems = ["", *text.split("\n")], Problems(path)
    filled = [number for number, line in enumerate(lines) if line.strip()]
    timings = {number for number in filled if re.match(_START, lines[number])}
    in_note = is_timing_due = False
    for before, number, after in zip([0, *filled], filled, [*filled[1:], 0], strict=False):
        line, above, is_first = lines[number].strip(), lines[number - 1], before in timings
        # YouTube opens a cue with a line of one space, which does not end it.
        opens_block = not above or (above.isspace() and not is_first)
        may_be_name = line.isdecimal() or (is_vtt and opens_block)
        in_note = is_vtt and bool(_VTT_BLOCK.match(line) if opens_block else in_note)
        is_timing_due |= opens_block and not is_first
        with problems.at(f"line {number}"):
            if number in timings:
                in_note, times = False, _CueFormat.TIMESTAMP.findall(line)
                _seconds(times[0], "the start")
                _seconds(times[1], "the end")
                yield " --> ".join(times[:2])
            elif in_note:
                pass
            elif _DAMAGED_TIMING.match(line[:200]) or (is_timing_due and _TIMING_LIKE.match(line)):
                raise InputError(f"expected 00:01:30,500 --> 00:01:32,000, not {shown(line)}")
            elif may_be_name and after in timings and (after == number + 1 or is_timing_due):
                pass
            elif may_be_name and is_timing_due and not _TIMING_LIKE.match(lines[after].strip()):
                raise InputError(f"the cue {shown(line)} has no START --> END")
            else:
                # Without a tag, pysubs2 would take a last line of digits for the next cue's number.
                yield f"<c>{line}"
        is_timing_due = line.isdecimal() and not is_first and not in_note
    problems.raise_any()


def _plain(line: str) -> str:
    line = _MARKUP.sub("", _WORD_TIME.sub("", re.sub("<br ?/?>", " ", line)))
    # Only whole entities: `html.unescape` would also change `R&notes`.
    return re.sub(r"&#?\w{1,8};", lambda entity: html.unescape(entity[0]), line)


def _filled(lines: Iterable[str]) -> list[str]:
    return [" ".join(words) for line in lines if (words := line.split())]


def _ass_dialogue(text: str, path: Path) -> Iterator[SSAEvent]:
    """Line by line, so that a fault has a place, and one in a style stops nothing."""
    problems = Problems(path)
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        with problems.at(f"line {number}"):
            # pysubs2 assumes these fields, and gives no text for a line with fewer.
            if line.startswith("Format:") and "Start" in line and not _ASS_FORMAT.fullmatch(line):
                raise InputError(f"the fields of ASS events should be {_ASS_FIELDS}")
            if not line.startswith("Dialogue:"):
                continue
            if line.count(",") < _ASS_FIELDS.count(","):
                raise InputError(f"expected ASS's fields {_ASS_FIELDS}, not {shown(line)}")
            try:
                (event,) = SSAFile.from_string(line, "ass")
            except ValueError:
                raise InputError(f"expected times such as 0:01:30.50 in {shown(line)}") from None
            video_time(max(event.start, event.end, key=abs) / 1000, "a time")
            yield event
    problems.raise_any()


def _spoken(events: Iterable[SSAEvent]) -> tuple[Event, ...]:
    """ASS draws one line several times: in layers, or word by word in changing colours."""
    cues: list[_Cue] = []
    latest: dict[str, tuple[int, str]] = {}
    for event in sorted(events, key=lambda event: event.start):
        if not (lines := _ass_lines(event)):
            continue
        cue, words = _Cue(event.start / 1000, event.end / 1000, lines), " ".join(lines)
        if words in latest:
            index, written = latest[words]
            is_restyled = written != event.text and "{" in written + event.text
            if cue.start < cues[index].end + _TICK_SECONDS * is_restyled:
                cues[index] = cues[index]._replace(end=max(cue.end, cues[index].end))
                latest[words] = index, event.text
                continue
        latest[words] = len(cues), event.text
        cues.append(cue)
    return _unrolled(cues)


def _ass_lines(event: SSAEvent) -> list[str]:
    """Without tags, comments in braces, and drawings."""
    # FFmpeg writes a brace of the text as `\{` or `\{{}`, and a word joiner after a backslash.
    text = event.text.replace(r"\{", _OPENING).replace(r"\}", _CLOSING)
    if re.search(r"\\p[1-9]", text):
        text = "".join(part for part, style in parse_tags(text) if not style.drawing)
    plain = SSAEvent(text=text).plaintext.replace("\\\u2060", "\\")
    return _filled(plain.replace(_OPENING, "{").replace(_CLOSING, "}").split("\n"))


class _Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]


def _unrolled(cues: Sequence[_Cue], is_known_to_roll: bool = False) -> tuple[Event, ...]:
    """An event for each cue with new text. Where nothing rolls, a line said twice stays twice."""
    repeats = [0, *(_repeated_lines(*pair) for pair in pairwise(cues))][: len(cues)]
    rolls = is_known_to_roll or _rolls(cues, repeats)
    return tuple(
        Event(cue.start, cue.end, join_lines(new))
        for cue, count in zip(cues, repeats, strict=True)
        if (new := cue.lines[count if rolls else 0 :])
    )


def _repeated_lines(before: _Cue, cue: _Cue) -> int:
    """How many of the cue's first lines the one before ended with."""
    counts = range(1, min(len(cue.lines), _MOST_ROWS) + 1)
    count = max((n for n in counts if cue.lines[:n] == before.lines[-n:]), default=0)
    is_said_again = count == len(cue.lines) and cue.start - before.end > _LONGEST_PAUSE_SECONDS
    return 0 if is_said_again and not _blinks(cue) else count


def _blinks(cue: _Cue) -> bool:
    return cue.end - cue.start < _BLINK_SECONDS


def _rolls(cues: Sequence[_Cue], repeats: Sequence[int]) -> bool:
    repeating = [(cue, count) for cue, count in zip(cues, repeats, strict=True) if count]
    signs = sum(_blinks(cue) or count < len(cue.lines) for cue, count in repeating)
    # One line that happens to open the next cue too is a refrain.
    is_enough = signs > 1 or any(_blinks(cue) for cue, _ in repeating)
    return is_enough and 3 * signs >= sum(bool(cue.lines) for cue in cues)
