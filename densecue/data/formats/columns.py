"""Find a table's columns by the names that people give them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from densecue.data.formats.times import SECOND, UNITS
from densecue.errors import InputError

REQUIRED = ("video", "start", "end", "caption")
TIMES = ("start", "end", "duration")

# Ranks, best first: `id` is the video's only where no column has a better name.
SYNONYMS = {
    "video": (
        "video videoid vid",
        "videoname videofile videofilename videopath youtubeid",
        "file filename filepath path clip clipid clipname movie",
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
_RANKS = {
    name: (role, rank)
    for role, ranks in SYNONYMS.items()
    for rank, names in enumerate(ranks)
    for name in names.split()
}
# Words that add nothing, as in `Start time (hh:mm:ss)` or `event_description`.
_FILLER = re.compile(r"^(?:event|segment|clip|timestamp|time|t)?(.+?)(?:timestamp|time|text)?$")
_CLOCK_HINT = re.compile(r"\b(?:h+:)?m+:s+(?:[.,]\w+)?")
_LONGEST_NAME = 80


@dataclass(frozen=True)
class Column:
    index: int
    unit: Decimal
    """Of the bare numbers in a column of times."""


def _meaning(cell: object) -> tuple[str, int, Decimal] | None:
    if not isinstance(cell, str) or len(cell) > _LONGEST_NAME:
        return None
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).lower()
    words = re.findall(r"[^\W_]+", _CLOCK_HINT.sub("", spaced))
    unit = UNITS[words.pop()] if len(words) > 1 and words[-1] in UNITS else None
    if unit and len(words) > 1 and words[-1] == "in":
        words.pop()
    name = "".join(words)
    if name not in _RANKS and (core := _FILLER.match(name)):
        # `event_id` and `clip_duration` are not the video's.
        name = core[1] if _RANKS.get(core[1], ("",))[0] in ("start", "end", "caption") else ""
    if name not in _RANKS or (unit and _RANKS[name][0] not in TIMES):
        return None
    return *_RANKS[name], unit or SECOND


def roles_named(row: Sequence[object]) -> set[str]:
    """Which of the required columns the row names."""
    return {meaning[0] for cell in row if (meaning := _meaning(cell))} & set(REQUIRED)


def find_columns(header: Sequence[object]) -> dict[str, Column]:
    meanings = [
        (meaning, index) for index, cell in enumerate(header) if (meaning := _meaning(cell))
    ]
    columns = {}
    for role in SYNONYMS:
        found = sorted((rank, index, unit) for (of, rank, unit), index in meanings if of == role)
        if len(found) > 1 and found[0][0] == found[1][0]:
            first, second = (header[index] for _, index, _ in found[:2])
            raise InputError(
                f"both {first!r} and {second!r} could be the {role} column; rename or remove one"
            )
        if found:
            columns[role] = Column(*found[0][1:])
    return columns
