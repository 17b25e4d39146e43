"""A table's cells, read as text or as times."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

from densecue.errors import InputError
from densecue.formats.times import NumberStyle, video_time
from densecue.schema import valid_text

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
