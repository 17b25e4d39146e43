"""A table's cells, its header, and which column holds what."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import NamedTuple

from densecue.config.file_format import NO_COLUMN, UNNAMED, Columns
from densecue.errors import InputError
from densecue.formats.text import SIMPLEST_TABLE, name_columns, shown, unknown_layout
from densecue.formats.times import FRAME_COUNT_NAMES, RATE_NAMES, UNITS, NumberStyle, video_time
from densecue.schema import Event, valid_text

RETYPE = "format the column as Text and type it again"

_SPREADSHEET_ERROR = re.compile(r"#(NAME\?|REF!|VALUE!|DIV/0!|NUM!|N/A)")
_ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?E\+\d\d")


@dataclass(frozen=True)
class Unusable:
    """A cell whose meaning is lost. That matters only in a column that is read."""

    cause: str


@dataclass(frozen=True)
class Number:
    value: float
    text: str | Unusable
    """What the cell shows, for where it is an id or a caption."""


MISSING = Unusable("missing")
"""Of a record that lacks the key, or has null for it."""

Cell = str | Number | timedelta | Unusable


def cell_at(row: Sequence[Cell], place: int) -> Cell:
    return row[place] if place < len(row) else ""


def cell_text(cell: Cell, name: str) -> str:
    cell = cell.text if isinstance(cell, Number) else cell
    if isinstance(cell, timedelta):
        cell = Unusable(f"a time; {RETYPE}")
    if isinstance(cell, Unusable):
        raise InputError(f"{name} is {cell.cause}")
    if _SPREADSHEET_ERROR.fullmatch(cell):
        raise InputError(f"{name} is {cell}, a spreadsheet's error; {RETYPE}")
    return cell


def cell_id(cell: Cell) -> str:
    text = cell_text(cell, "the video")
    if _ROUNDED_NUMBER.fullmatch(text):
        cause = "Excel has rounded a long id, so several may have become one"
        raise InputError(f"the video is {text}: {cause}; {RETYPE}")
    if valid_text(text) != text:
        raise InputError("the video is not valid Unicode")
    return text


def cell_seconds(cell: Cell, name: str, unit: Decimal, style: NumberStyle) -> float:
    if isinstance(cell, Unusable):
        raise InputError(f"{name} is {cell.cause}")
    if isinstance(cell, timedelta):
        return video_time(cell.total_seconds(), name)
    return video_time(cell.value if isinstance(cell, Number) else cell, name, unit, style)


REQUIRED = ("video", "start", "end", "caption")
TIMES = ("start", "end", "duration")

# Ranks, best first: `id` is the video's only where no column has a better name.
SYNONYMS = {
    "video": (
        "video videoid vid",
        "videoname videofile videofilename videopath youtubeid",
        "file filename filepath path clip clipid clipname movie",
        "recording recordingid",
        "id name",
    ),
    "start": ("start begin", "from in onset"),
    "end": ("end stop finish", "to out offset until"),
    "caption": (
        "caption captions",
        "sentence sentences",
        "description text narration",
        "annotation label tag event action query subtitle",
    ),
    "duration": ("videoduration videolength", "duration dur", "length"),
    "split": ("split subset",),
}
_RANKS = {
    name.replace("_", ""): (role, rank)
    for role, ranks in (SYNONYMS | {"rate": RATE_NAMES, "frames": FRAME_COUNT_NAMES}).items()
    for rank, names in enumerate(ranks)
    for name in names.split()
}
# Words that add nothing, as in `start_time` or `event_description`. They differ by role, since
# `caption_time` is no caption, and `event_id` and `clip_duration` are not the video's.
_TIME_FILLER = re.compile(r"(?:event|segment|clip|timestamp|time|t)?(.+?)(?:timestamp|time)?")
_CAPTION_FILLER = re.compile(r"(?:event|segment|clip)?(.+?)(?:text)?")
_FILLERS = {"start": _TIME_FILLER, "end": _TIME_FILLER, "caption": _CAPTION_FILLER}
_CLOCK_HINT = re.compile(r"\b(?:h+:)?m+:s+(?:[.,]\w+)?")
_LONGEST_NAME = 80
FRAME = Decimal(0)
"""Stands for a frame's length until the rate is known."""
_UNIT_WORDS = UNITS | {"frame": FRAME, "frames": FRAME}
# Frame numbers are taken only where there are no other times.
_FRAME_RANK = 10


class Column(NamedTuple):
    place: int
    title: str
    unit: Decimal | None = None
    """Of its bare numbers, where its title gives one."""
    is_named: bool = False
    """By the user."""

    @property
    def is_length(self) -> bool:
        """Whether, as the end of an event, it counts from the event's start."""
        words = set(_words(self.title))
        return bool(words & {"duration", "dur", "length", "len"}) and not words & {"video", "end"}


def _words(title: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title[:_LONGEST_NAME]).lower()
    return re.findall(r"[^\W_]+", _CLOCK_HINT.sub("", spaced))


def plain_name(title: str) -> str:
    """Without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", title.lower())


def _unit(words: Sequence[str]) -> Decimal | None:
    # ELAN's `ss.msec` are seconds with decimals.
    return _UNIT_WORDS.get(words[-1]) if len(words) > 1 and words[-2] != "ss" else None


def _meaning(title: str) -> tuple[str, int, Decimal | None]:
    """The role, which is empty for none, with its rank and unit."""
    words = _words(title)
    if "".join(words) in _RANKS:
        return *_RANKS["".join(words)], None
    if len(words) > 1 and words[0] == "frame":
        words = [*words[1:], "frame"]
    if (unit := _unit(words)) is not None:
        words = words[:-2] if len(words) > 2 and words[-2] == "in" else words[:-1]
    name = "".join(words)
    for role, filler in _FILLERS.items():
        core = filler.fullmatch(name)
        if name not in _RANKS and core and _RANKS.get(core[1], ("",))[0] == role:
            name = core[1]
    role, rank = _RANKS.get(name, ("", 0))
    fits = unit is None or role in (TIMES[:2] if unit is FRAME else TIMES)
    return role if fits else "", rank + _FRAME_RANK * (unit is FRAME), unit


def is_positional(named: Columns) -> bool:
    """Whether the columns are all given by number, so that the table needs no header."""
    return all(isinstance(n, int) or n == NO_COLUMN for role, n in named if role in REQUIRED)


def _candidates(row: Sequence[object], named: Columns) -> dict[str, list[Column]]:
    """The columns that fit each role best. An end may be given as the event's duration."""
    titles = {i: cell if isinstance(cell, str) else "" for i, cell in enumerate(row) if cell != ""}
    given = {role: name for role, name in named if name is not None}
    found: dict[str, list[Column]] = {}
    for role, name in given.items():
        if isinstance(name, int):
            places = [name - 1] if name - 1 in titles or role not in REQUIRED else []
        elif not (places := [i for i, title in titles.items() if title == name]):
            places = [i for i, title in titles.items() if plain_name(title) == plain_name(name)]
        if name != NO_COLUMN:
            chosen = ((place, titles.get(place, "")) for place in places)
            found[role] = [Column(i, title, _unit(_words(title)), True) for i, title in chosen]
    taken = {column.place for columns in found.values() for column in columns}
    meanings = [(*_meaning(title), i) for i, title in titles.items() if i not in taken]
    best: dict[str, int] = {}
    for role, rank, unit, place in sorted(meanings, key=lambda meaning: meaning[1]):
        if role and role not in given and best.setdefault(role, rank) == rank:
            found.setdefault(role, []).append(Column(place, titles[place], unit))
    if "end" not in found and "duration" in best and found["duration"][0].is_length:
        found["end"] = found.pop("duration")
    return found


def roles_named(row: Sequence[object], named: Columns) -> set[str]:
    """Which of the required columns the row names."""
    found = _candidates(row, named)
    return {role for role in REQUIRED if found.get(role) or getattr(named, role) == NO_COLUMN}


def find_columns(header: Sequence[object], named: Columns) -> dict[str, Column]:
    found = _candidates(header, named)
    for role, columns in found.items():
        if len(columns) != 1 and (name := getattr(named, role, None)):
            raise InputError(f"{len(columns)} columns are named {name!r}; give its number")
        if len(columns) > 1 and role in SYNONYMS:
            both = f"both {columns[0].title!r} and {columns[1].title!r}"
            raise InputError(f"{both} could be the {role} column. {name_columns(role)}")
    return {role: columns[0] for role, columns in found.items()}


HEADER_SEARCH_ROWS = 50

Rows = Iterator[tuple[int, Sequence[Cell]]]


class Table(NamedTuple):
    header: Sequence[Cell]
    rows: Rows
    """Those below the header, each with its number."""
    sheet: str = ""
    delimiter: str = ""
    header_number: int = 0

    @property
    def is_json(self) -> bool:
        return not self.sheet and not self.delimiter


def find_header(rows: Rows, named: Columns = UNNAMED) -> Sequence[Cell]:
    """Read up to the row that names all the required columns; failing that, give the closest."""
    closest: Sequence[Cell] = ()
    most = -1
    for _, row in islice(rows, HEADER_SEARCH_ROWS):
        if any(row) and (count := len(roles_named(row, named))) > most:
            closest, most = row, count
        if most == len(REQUIRED):
            break
    return closest


def is_header(row: Sequence[Cell], named: Columns = UNNAMED) -> bool:
    return len(roles_named(row, named)) == len(REQUIRED)


def with_first_row(table: Table, named: Columns) -> Table:
    """Where the columns go by number, what was taken for the header may be an event."""
    if not (is_positional(named) and isinstance(named.start, int)) or table.is_json:
        return table
    start = table.header[named.start - 1]
    if isinstance(start, str) and not re.match(r"[-+.]?\d", start):
        return table
    numbers = [str(number) for number in range(1, len(table.header) + 1)]
    rows = chain([(table.header_number, table.header)], table.rows)
    return table._replace(header=numbers, rows=rows)


def missing_columns(path: Path, tables: Sequence[Table], named: Columns) -> InputError:
    """The error, in one line, for tables of which none has a header."""
    closest = max(tables, key=lambda table: len(roles_named(table.header, named)), default=None)
    found = roles_named(closest.header, named) if closest else set()
    missing = [role for role in REQUIRED if role not in found]
    if closest is None or (len(found) < 2 and sum(map(bool, closest.header)) < 3):
        return unknown_layout(path)
    wanted = (f"{role} ({name!r})" if (name := getattr(named, role)) else role for role in missing)
    names = ", ".join(shown(cell) for cell in closest.header[:20] if cell and isinstance(cell, str))
    lack = f"has no {' or '.join(wanted)} column. Its header is {names}. {name_columns(*missing)} "
    if len(found) < 2 or closest.is_json:
        return unknown_layout(path, f"As a table, it {lack}")
    return InputError(f"{path} {lack}{SIMPLEST_TABLE}")


# Tools give these names to the rows' own ids as well.
_VAGUE_IDS = ("id", "name", "clip", "clipid", "clipname")


def check_video_column(column: Column, videos: Sequence[str], events: Sequence[Event]) -> None:
    is_vague = not column.is_named and plain_name(column.title) in _VAGUE_IDS
    numbers = [int(video) for video in videos if re.fullmatch("[0-9]{1,9}", video)]
    counts = len(numbers) == len(videos) > 1 and all(a + 1 == b for a, b in pairwise(numbers))
    follow_on = len(events) > 2 and all(a.start < a.end <= b.start for a, b in pairwise(events))
    if is_vague and len(set(videos)) == len(videos) and (counts or follow_on):
        raise InputError(
            f"the column {shown(column.title)} seems to name the rows and not their videos, so "
            f"each row would become a video. {name_columns('video')}"
        )


def check_length_column(column: Column, videos: Sequence[str], events: Sequence[Event]) -> None:
    """A duration that stands in for the end may be the whole video's."""
    lengths = {(video, round(e.end - e.start, 6)) for video, e in zip(videos, events, strict=True)}
    holds_starts = bool(events) and all(event.start < event.end - event.start for event in events)
    if column.is_length and not column.is_named and holds_starts and len(lengths) == len({*videos}):
        raise InputError(
            f"there is no end column, and {shown(column.title)} may be the length of the video. "
            f"If it is that of the event, name it as the end. {name_columns('end')}"
        )


def check_whole_minutes(times: Sequence[Cell]) -> None:
    seconds = [time.total_seconds() for time in times if isinstance(time, timedelta)]
    if any(seconds) and not any(time % 60 for time in seconds):
        raise InputError(
            f"every time is a whole minute, up to {timedelta(seconds=max(seconds))}. Excel takes a "
            "typed 1:30 for an hour and a half; for minutes and seconds, type 0:01:30. If the "
            "times are right, say --time-unit seconds (in a card: time_unit)."
        )


def check_caption_column(
    header: Sequence[Cell],
    columns: Mapping[str, Column],
    videos: Sequence[str],
    rows: Sequence[Sequence[Cell]],
) -> None:
    """A description of the whole video, or a class's number, is no caption beside real ones."""

    def varies(cells: Sequence[Cell]) -> bool:
        return len(set(zip(videos, cells, strict=True))) > len(set(videos))

    column, taken = columns["caption"], {other.place for other in columns.values()}
    captions = [cell_at(row, column.place) for row in rows]
    has_letters = any(isinstance(c, str) and re.search(r"[^\W\d_]", c) for c in captions)
    is_certain = column.is_named or plain_name(column.title).startswith(("caption", "sentence"))
    if is_certain or (has_letters and varies(captions)):
        return
    for place, other in enumerate(header):
        cells = [cell_at(row, place) for row in rows]
        if place not in taken and _are_words(cells) and (varies(cells) or not has_letters):
            doubt = "is the same on all of a video's rows" if has_letters else "holds no words"
            raise InputError(
                f"the column {shown(column.title)} {doubt}, so the captions may be in another, "
                f"such as {shown(other)}. {name_columns('caption')}"
            )


def _are_words(cells: Sequence[Cell]) -> bool:
    """Unlike ids, which have digits and no spaces."""
    texts = (cell for cell in cells if isinstance(cell, str) and re.search(r"[^\W\d_]{2}", cell))
    words = [text for text in texts if " " in text or not re.search(r"\d", text)]
    return 2 * sum(text.lower() not in ("true", "false") for text in words) > len(cells)
