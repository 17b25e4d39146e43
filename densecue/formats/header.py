"""A table, and the search for its header."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from densecue.config.file_format import UNNAMED, Columns
from densecue.errors import InputError
from densecue.formats.advice import SIMPLEST_TABLE, name_columns, unknown_layout
from densecue.formats.cells import Cell
from densecue.formats.columns import REQUIRED, is_positional, roles_named
from densecue.formats.problems import shown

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
