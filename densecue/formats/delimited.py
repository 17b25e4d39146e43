"""CSV and TSV. The delimiter is the one under which the header appears."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from densecue.config.file_format import UNNAMED, Columns
from densecue.errors import InputError
from densecue.formats.columns import is_positional, roles_named
from densecue.formats.header import Rows, Table, find_header, is_header

_DELIMITERS, _RAREST_FIRST = ",;\t|", "\t|;,"
_HEAD = 2**16
# The formula by which exports keep Excel from turning 00607 into a number.
_KEPT_AS_TEXT = re.compile(r'="([^"]*)"')


def delimited_table(text: str, path: Path, named: Columns = UNNAMED) -> Table:
    head = text[:_HEAD]
    declared = re.match(r'"?sep=([^\w\n"])"?.*\n', head, re.IGNORECASE)
    # With no names to go by, the delimiter that captions are least likely to hold wins a tie.
    delimiters = (_RAREST_FIRST if is_positional(named) else _DELIMITERS) + (
        declared[1] if declared else ""
    )
    # Line by line, so that a stray quote in a title does not hide the header.
    headers = {mark: find_header(_single_lines(head, mark), named) for mark in delimiters}
    delimiter = max(
        headers,
        key=lambda mark: (len(roles_named(headers[mark], named)), len(headers[mark]) > 1),
    )
    header = headers[delimiter]
    if not is_header(header, named):
        return Table(header, iter(()), delimiter=delimiter)
    above = next(number for number, row in _single_lines(head, delimiter) if row == header)
    body = "".join(text.split("\n", above)[above:])
    rows = _rows(body, above, delimiter, len(header), path)
    return Table(header, rows, delimiter=delimiter, header_number=above)


def _reader(text: str, delimiter: str, **options: Any) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, **options)


def _single_lines(text: str, delimiter: str) -> Rows:
    for number, line in enumerate(text.split("\n"), 1):
        yield number, _cells(next(_reader(line, delimiter), []))


def _rows(body: str, above: int, delimiter: str, width: int, path: Path) -> Rows:
    """Rows are numbered as a spreadsheet numbers them."""
    quoting = csv.QUOTE_MINIMAL
    if not _is_quoted_well(body, delimiter):
        # Columns that are lined up put spaces after a closing quote.
        tight = re.sub(rf'" +(?={re.escape(delimiter)}|$)', '"', body, flags=re.MULTILINE)
        if _is_quoted_well(tight, delimiter):
            body = tight
        elif delimiter == "\t":
            # Most programs write TSV with no quoting at all, and a caption may open with a quote.
            quoting = csv.QUOTE_NONE
    number = above
    advice = 'put the value in quotes, and write each " within it as ""'
    try:
        for number, row in enumerate(
            _reader(body, delimiter, quoting=quoting, strict=True), above + 1
        ):
            if any("\n" in cell and _holds_a_row(cell, delimiter, width) for cell in row):
                raise InputError(f"{path}: row {number}: a quote takes in the next row; {advice}")
            yield number, _cells(row)
    except csv.Error as error:
        raise InputError(
            f"{path}: row {number + 1}: its quotes do not pair up ({error}); {advice}"
        ) from None


def _is_quoted_well(body: str, delimiter: str) -> bool:
    try:
        rows = _reader(body, delimiter, strict=True)
        return not any("\n" in cell and "\t" in cell for row in rows for cell in row)
    except csv.Error:
        return False


def _holds_a_row(cell: str, delimiter: str, width: int) -> bool:
    """Two stray quotes pair up, and would silently make one caption of the rows between them."""
    lines = (line.split(delimiter) for line in cell.split("\n")[1:])
    return any(
        len(parts) >= width - 1
        and sum(bool(re.fullmatch(r" *\d[\d.,:]* *", p)) for p in parts) >= 2
        for parts in lines
    )


def _cells(row: list[str]) -> list[str]:
    cells = (cell.strip() for cell in row)
    return [kept[1] if (kept := _KEPT_AS_TEXT.fullmatch(cell)) else cell for cell in cells]
