"""A table's cells and header, and which column holds what."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from itertools import islice
from typing import NamedTuple

from densecue.config.file_format import NO_COLUMN, Columns
from densecue.errors import InputError
from densecue.formats.text import name_columns
from densecue.formats.times import FRAME_COUNT_NAMES, RATE_NAMES, UNITS

HEADER_SEARCH_ROWS = 50
REQUIRED = ("video", "start", "end", "caption")
TIMES = ("start", "end", "duration")
RETYPE = "format the column as Text and type it again"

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
Rows = Iterable[tuple[int, Sequence[Cell]]]
"""Each with its number."""


class Table(NamedTuple):
    header: Sequence[Cell]
    missing: Sequence[str]
    """The required columns that the header lacks. Only a table that lacks none has rows."""
    header_number: int = 0
    rows: Rows = ()
    sheet: str = ""
    delimiter: str = ""

    @property
    def is_json(self) -> bool:
        return not self.sheet and not self.delimiter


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


def missing_columns(row: Sequence[object], named: Columns) -> list[str]:
    """The required columns that the row does not name."""
    found = _candidates(row, named)
    return [role for role in REQUIRED if not found.get(role) and getattr(named, role) != NO_COLUMN]


def find_columns(header: Sequence[object], named: Columns) -> dict[str, Column]:
    found = _candidates(header, named)
    for role, columns in found.items():
        if len(columns) != 1 and (name := getattr(named, role, None)):
            raise InputError(f"{len(columns)} columns are named {name!r}; give its number")
        if len(columns) > 1 and role in SYNONYMS:
            both = f"both {columns[0].title!r} and {columns[1].title!r}"
            raise InputError(f"{both} could be the {role} column. {name_columns(role)}")
    return {role: columns[0] for role, columns in found.items()}


def find_header(rows: Rows, named: Columns) -> Table:
    """The first row that names all the required columns, or else the closest. No rows are kept."""
    tables = []
    for number, row in islice(rows, HEADER_SEARCH_ROWS):
        if any(row):
            tables.append(Table(row, missing_columns(row, named), number))
            if not tables[-1].missing:
                return _unless_an_event(tables[-1], named)
    return min(tables, key=lambda table: len(table.missing), default=Table((), REQUIRED))


def _unless_an_event(table: Table, named: Columns) -> Table:
    """Where the columns go by number, the first row may be an event. Numbers then head them."""
    if not (is_positional(named) and isinstance(named.start, int)):
        return table
    start = table.header[named.start - 1]
    if isinstance(start, str) and not re.match(r"[-+.]?\d", start):
        return table
    numbers = [str(number) for number in range(1, len(table.header) + 1)]
    return Table(numbers, (), table.header_number - 1)
