"""Find a table's columns: as the user names them, or by the names that people give them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from densecue.config.file_format import NO_COLUMN, UNNAMED, Columns
from densecue.errors import InputError
from densecue.formats.advice import name_columns
from densecue.formats.problems import shown
from densecue.formats.times import UNITS
from densecue.formats.units import FRAME_COUNT_NAMES, RATE_NAMES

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
    "duration": ("videoduration videolength", "duration", "length"),
    "subset": ("split subset",),
}
_OF_FRAMES = {"rate": RATE_NAMES, "frames": FRAME_COUNT_NAMES}
_RANKS = {
    name: (role, rank)
    for role, ranks in SYNONYMS.items()
    for rank, names in enumerate(ranks)
    for name in names.split()
} | {
    name.replace("_", ""): (role, rank)
    for role, names in _OF_FRAMES.items()
    for rank, name in enumerate(names)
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
class Column:
    index: int
    unit: Decimal | None = None
    """Of its bare numbers, where its name gives one."""
    is_named: bool = False
    """By the user."""


def _words(cell: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).lower()
    return re.findall(r"[^\W_]+", _CLOCK_HINT.sub("", spaced))


def plain_name(cell: object) -> str:
    """Without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", cell.lower()) if isinstance(cell, str) else ""


def _unit(words: Sequence[str]) -> Decimal | None:
    # ELAN's `ss.msec` are seconds with decimals.
    return _UNIT_WORDS.get(words[-1]) if len(words) > 1 and words[-2] != "ss" else None


def _meaning(cell: object) -> tuple[str, int, Decimal | None] | None:
    if not isinstance(cell, str) or len(cell) > _LONGEST_NAME:
        return None
    words = _words(cell)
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
    if not role or (unit is not None and role not in (TIMES[:2] if unit is FRAME else TIMES)):
        return None
    return role, rank + _FRAME_RANK * (unit is FRAME), unit


def named_roles(columns: Columns) -> dict[str, str | int]:
    given = {role: name for role, name in columns if name is not None}
    return {role.replace("split", "subset"): name for role, name in given.items()}


def is_positional(columns: Columns) -> bool:
    """Whether the columns are all given by number, so that the table needs no header."""
    given = [getattr(columns, role) for role in REQUIRED]
    return all(isinstance(name, int) or name == NO_COLUMN for name in given)


def _places(name: str | int, row: Sequence[object]) -> list[int]:
    if isinstance(name, int):
        return [name - 1] if name <= len(row) and row[name - 1] != "" else []
    exact = [index for index, cell in enumerate(row) if cell == name]
    plain = plain_name(name)
    return exact or [index for index, cell in enumerate(row) if plain and plain_name(cell) == plain]


def roles_named(row: Sequence[object], columns: Columns = UNNAMED) -> set[str]:
    """Which of the required columns the row names."""
    named = named_roles(columns)
    places = {role: _places(name, row) for role, name in named.items() if name != NO_COLUMN}
    taken = {index for found in places.values() for index in found}
    meanings = (_meaning(cell) for index, cell in enumerate(row) if index not in taken)
    roles = {meaning[0] for meaning in meanings if meaning} - set(named)
    roles |= {role for role in named if places.get(role, True)}
    return roles & set(REQUIRED)


def find_columns(header: Sequence[object], named: Columns = UNNAMED) -> dict[str, Column]:
    given, columns = named_roles(named), {}
    for role, name in given.items():
        if name == NO_COLUMN:
            continue
        places = [name - 1] if isinstance(name, int) else _places(name, header)
        if len(places) != 1:
            raise InputError(f"{len(places)} columns are named {shown(name)}; give its number")
        title = header[places[0]] if places[0] < len(header) else ""
        unit = _unit(_words(title)) if isinstance(title, str) else None
        columns[role] = Column(places[0], unit, is_named=True)
    taken = {column.index for column in columns.values()}
    meanings = [
        (meaning, index)
        for index, cell in enumerate(header)
        if index not in taken and (meaning := _meaning(cell))
    ]
    for role in (role for role in (*SYNONYMS, *_OF_FRAMES) if role not in given):
        found = sorted((rank, index, unit) for (of, rank, unit), index in meanings if of == role)
        if len(found) > 1 and found[0][0] == found[1][0] and role in SYNONYMS:
            first, second = (header[index] for _, index, _ in found[:2])
            raise InputError(
                f"both {first!r} and {second!r} could be the {role} column. "
                + name_columns(role.replace("subset", "split"))
            )
        if found:
            columns[role] = Column(*found[0][1:])
    return columns
