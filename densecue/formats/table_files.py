"""CSV files, workbooks and JSON records, opened as tables."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from datetime import date, time, timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from densecue.config.file_format import Columns
from densecue.errors import InputError
from densecue.formats import columns
from densecue.formats.columns import MISSING, RETYPE, Cell, Number, Rows, Table, Unusable
from densecue.formats.text import MAX_WORKBOOK_BYTES, reading, shown

SPAN_KEYS = ("timestamp", "segment", "timestamps")
"""Under which a JSON record may give `[start, end]`."""
_MOST_COLUMNS = 256
_HEAD = 2**16
# The formula by which exports keep Excel from turning 00607 into a number.
_KEPT_AS_TEXT = re.compile(r'="([^"]*)"')
_EXCEL_ROWS = 2**20
_EXCEL_DIGITS = 15
_UNSAVED = Unusable("empty: a formula with no saved value; open the file in Excel and save it")


def delimited_table(text: str, path: Path, named: Columns) -> Table:
    """The delimiter is the one with which a row names the most columns."""
    # With no names to go by, the delimiter that captions are least likely to hold wins a tie.
    delimiters = "\t|;," if columns.is_positional(named) else ",;\t|"
    if declared := re.match(r'"?sep=([^\w\n"])"?.*\n', text, re.IGNORECASE):
        delimiters += declared[1]
    # Line by line, so that a stray quote in a title does not hide the header.
    tables = (
        columns.find_header(_single_lines(text[:_HEAD], mark), named)._replace(delimiter=mark)
        for mark in delimiters
    )
    table = min(tables, key=lambda table: (len(table.missing), len(table.header) <= 1))
    return table if table.missing else table._replace(rows=_rows(text, table, path))


def _reader(text: str, delimiter: str, **options: Any) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, **options)


def _single_lines(text: str, delimiter: str) -> Rows:
    for number, line in enumerate(text.split("\n"), 1):
        yield number, _cells(next(_reader(line, delimiter), []))


def _rows(text: str, table: Table, path: Path) -> Rows:
    """Those below the header, numbered as a spreadsheet numbers them."""
    number, delimiter, width = table.header_number, table.delimiter, len(table.header)
    body = "".join(text.split("\n", number)[number:])
    quoting = csv.QUOTE_MINIMAL
    if not _is_quoted_well(body, delimiter):
        # Columns that are lined up put spaces after a closing quote.
        tight = re.sub(rf'" +(?={re.escape(delimiter)}|$)', '"', body, flags=re.MULTILINE)
        if _is_quoted_well(tight, delimiter):
            body = tight
        elif delimiter == "\t":
            # Most programs write TSV with no quoting at all, and a caption may open with a quote.
            quoting = csv.QUOTE_NONE
    advice = 'put the value in quotes, and write each " within it as ""'
    try:
        for row in _reader(body, delimiter, quoting=quoting, strict=True):
            number += 1
            if any("\n" in cell and _holds_a_row(cell, delimiter, width) for cell in row):
                raise InputError(f"{path}: row {number}: a quote takes in the next row; {advice}")
            yield number, _cells(row)
    except csv.Error as error:
        cause = f"its quotes do not pair up ({error})"
        raise InputError(f"{path}: row {number + 1}: {cause}; {advice}") from None


def _is_quoted_well(body: str, delimiter: str) -> bool:
    try:
        rows = _reader(body, delimiter, strict=True)
        return not any("\n" in cell and "\t" in cell for row in rows for cell in row)
    except csv.Error:
        return False


def _holds_a_row(cell: str, delimiter: str, width: int) -> bool:
    """Two stray quotes pair up, and would silently make one caption of the rows between them."""
    for line in cell.split("\n")[1:]:
        parts = line.split(delimiter)
        times = [part for part in parts if re.fullmatch(r" *\d[\d.,:]* *", part)]
        if len(parts) >= width - 1 and len(times) >= 2:
            return True
    return False


def _cells(row: list[str]) -> list[str]:
    cells = (cell.strip() for cell in row)
    return [kept[1] if (kept := _KEPT_AS_TEXT.fullmatch(cell)) else cell for cell in cells]


def workbook_tables(content: bytes, path: Path, named: Columns) -> list[Table]:
    """One table for each visible sheet. A formula gives the value that was last saved with it."""
    import openpyxl

    # openpyxl warns of the styles and extensions that it drops.
    with reading(path, "xlsx workbook"), warnings.catch_warnings(action="ignore"):
        stream = io.BytesIO(content)
        if sum(m.file_size for m in zipfile.ZipFile(stream).infolist()) > MAX_WORKBOOK_BYTES:
            limit = f"{MAX_WORKBOOK_BYTES // 2**20} MiB, the limit for a workbook"
            raise InputError(f"{path} unpacks to more than {limit}; save it as CSV")
        # A cell shows either its value or its formula, so the book is opened both ways.
        load = partial(openpyxl.load_workbook, stream, read_only=True, keep_links=False)
        sheets = zip(load(data_only=True).worksheets, load().worksheets, strict=True)
        return [_sheet_table(pair, named) for pair in sheets if pair[0].sheet_state == "visible"]


def _sheet_table(sheets: tuple[Any, Any], named: Columns) -> Table:
    for sheet in sheets:
        # Some programs state a wrong size, to which the rows would be cut.
        sheet.reset_dimensions()
    table = columns.find_header(_sheet_rows(sheets, _MOST_COLUMNS), named)
    width = max([len(table.header), *(place for _, place in named if isinstance(place, int))])
    # The rows are read now, while the archive's errors are still caught.
    rows = [] if table.missing else [row for row in _sheet_rows(sheets, width) if row[1]]
    below = [(number, row) for number, row in rows if number > table.header_number]
    return table._replace(rows=below, sheet=sheets[0].title)


def _sheet_rows(sheets: tuple[Any, Any], width: int) -> Rows:
    """Each ends with its last cell that is filled."""
    pairs = zip(*(sheet.iter_rows(max_col=width) for sheet in sheets), strict=True)
    for number, (values, formulas) in enumerate(islice(pairs, _EXCEL_ROWS), 1):
        row = list(map(_sheet_cell, values, formulas))
        while row and row[-1] == "":
            row.pop()
        yield number, row


def _sheet_cell(cell: Any, as_written: Any) -> Cell:
    value = cell.value
    if value is None:
        # A formula that gave empty text has the type of text.
        return _UNSAVED if as_written.data_type == "f" and cell.data_type == "n" else ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return Number(value, _as_shown(value, cell.number_format))
    if isinstance(value, time):
        value = timedelta(0, value.second, value.microsecond, 0, value.minute, value.hour)
    if isinstance(value, timedelta):
        return _span(value, cell.number_format)
    if isinstance(value, date):
        return Unusable(f"the date {value:%Y-%m-%d}; {RETYPE}")
    return re.sub(r"(_x000D_|\r)\n?", "\n", str(value)).strip()


def _as_shown(value: float, number_format: str) -> str | Unusable:
    if "E+" in number_format.upper() or not abs(value) < 10**_EXCEL_DIGITS:
        return Unusable(f"the number {value:.2E}, whose spelling Excel has not kept; {RETYPE}")
    if value != int(value):
        return repr(value)
    return str(int(value)).zfill(len(number_format) if set(number_format) == {"0"} else 0)


def _span(value: timedelta, number_format: str) -> timedelta | Unusable:
    """Excel takes a typed `1:30` for an hour and a half, whatever the cell's format then shows."""
    minutes, seconds = divmod(value.total_seconds(), 60)
    shown = re.sub(r'\[\$.*?\]|".*?"', "", number_format).lower()
    hides_hours = minutes >= 60 and "h" not in shown and "[m" not in shown
    if seconds or not minutes or ("s" in shown and not hides_hours):
        return value
    typed = f"{minutes // 60:.0f}:{minutes % 60:02.0f}"
    return Unusable(
        f"{typed}, which is ambiguous: Excel stored it as hours and minutes. Type 0:{typed} for "
        f"minutes and seconds or {typed}:00 for hours, in a column formatted as h:mm:ss"
    )


def is_records(content: Any) -> bool:
    return isinstance(content, list) and bool(content) and all(isinstance(e, dict) for e in content)


def records_table(records: Sequence[dict[str, Any]], named: Columns) -> Table:
    flat = [_with_span_apart(record) for record in records]
    header = list(dict.fromkeys(key for record in flat for key in record))[:_MOST_COLUMNS]
    rows = ([_json_cell(record.get(key)) for key in header] for record in flat)
    return Table(header, columns.missing_columns(header, named), rows=enumerate(rows, 1))


def _with_span_apart(record: dict[str, Any]) -> dict[str, Any]:
    for key in SPAN_KEYS:
        span = record.get(key)
        if isinstance(span, list) and len(span) == 2 and not isinstance(span[0], list):
            return {"start": span[0], "end": span[1]} | record
    return record


def _json_cell(value: Any) -> Cell:
    if value is None:
        return MISSING
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Number(value, str(value))
    return Unusable(f"{shown(value)}, not text or a number")
