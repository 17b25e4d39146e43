"""The sheets of an xlsx file, with what Excel did to typed ids and times undone or named."""

import io
import re
import warnings
import zipfile
from datetime import date, time, timedelta
from functools import partial
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

from densecue.config.file_format import UNNAMED, Columns
from densecue.errors import InputError
from densecue.formats.cells import RETYPE, Cell, Number, Unusable
from densecue.formats.header import Rows, Table, find_header, is_header
from densecue.formats.limits import MAX_WORKBOOK_BYTES
from densecue.formats.problems import reading

_EXCEL_ROWS = 2**20
_EXCEL_DIGITS = 15
_COLUMNS_READ = 256
_UNSAVED = Unusable("empty: a formula with no saved value; open the file in Excel and save it")


def workbook_tables(content: bytes, path: Path, named: Columns = UNNAMED) -> list[Table]:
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
        return [_table(pair, named) for pair in sheets if pair[0].sheet_state == "visible"]


def _table(sheets: tuple[Any, Any], named: Columns) -> Table:
    title = sheets[0].title
    for sheet in sheets:
        # Some programs state a wrong size, to which the rows would be cut.
        sheet.reset_dimensions()
    header = find_header(_sheet_rows(sheets, _COLUMNS_READ), named)
    if not is_header(header, named):
        return Table(header, iter(()), title)
    filled = (index for index, cell in enumerate(header, 1) if cell)
    header = header[: max(*filled, *(place for _, place in named if isinstance(place, int)), 1)]
    from_header = dropwhile(lambda row: row[1] != header, _sheet_rows(sheets, len(header)))
    # Read now, while the archive's errors are still caught.
    (number, _), *rows = (row for row in from_header if any(row[1]))
    return Table(header, iter(rows), title, header_number=number)


def _sheet_rows(sheets: tuple[Any, Any], width: int) -> Rows:
    pairs = zip(*(sheet.iter_rows(max_col=width) for sheet in sheets), strict=True)
    for number, (values, formulas) in enumerate(islice(pairs, _EXCEL_ROWS), 1):
        yield number, [_sheet_cell(*cells) for cells in zip(values, formulas, strict=True)]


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
