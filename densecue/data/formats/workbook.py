"""The sheets of an xlsx file, with what Excel did to typed ids and times undone or named."""

import io
import re
import warnings
import zipfile
from datetime import date, time, timedelta
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

from densecue.data.formats.cells import RETYPE, Cell, Number, Unusable
from densecue.data.formats.table import Rows, Table, find_header, is_header
from densecue.data.limits import MAX_WORKBOOK_BYTES
from densecue.errors import InputError

_EXCEL_ROWS = 2**20
_EXCEL_DIGITS = 15
_COLUMNS_READ = 256


def workbook_tables(content: bytes, path: Path) -> list[Table]:
    """One table for each visible sheet. A formula gives the value that was last saved with it."""
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise InputError(
                    f"{path} unpacks to more than {MAX_WORKBOOK_BYTES // 2**20} MiB, the limit for "
                    "a workbook; save it as CSV"
                )
        with warnings.catch_warnings(action="ignore"):  # Of styles and extensions that it drops.
            book = openpyxl.load_workbook(
                io.BytesIO(content), read_only=True, data_only=True, keep_links=False
            )
            return [_table(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"]
    except InputError:
        raise
    except Exception as error:  # A damaged archive can raise almost anything.
        raise InputError(f"{path} is not a readable xlsx workbook: {error}") from None


def _table(sheet: Any) -> Table:
    # Some programs state a wrong size, to which the rows would be cut.
    sheet.reset_dimensions()
    header = find_header(_rows(sheet, _COLUMNS_READ))
    if not is_header(header):
        return Table(header, iter(()), sheet.title)
    header = header[: max(index for index, cell in enumerate(header, 1) if cell)]
    below = dropwhile(lambda row: row[1] != header, _rows(sheet, len(header)))
    # Read now, while the archive's errors are still caught.
    return Table(header, iter([row for row in below if any(row[1])]), sheet.title)


def _rows(sheet: Any, width: int) -> Rows:
    for number, row in enumerate(islice(sheet.iter_rows(max_col=width), _EXCEL_ROWS), 1):
        yield number, [_cell(cell) for cell in row]


def _cell(cell: Any) -> Cell:
    value = cell.value
    if value is None:
        return ""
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
    """Excel takes a typed `1:30` for an hour and a half, and then shows no seconds."""
    minutes, seconds = divmod(value.total_seconds(), 60)
    shows_seconds = "s" in re.sub(r'\[\$.*?\]|".*?"', "", number_format).lower()
    if shows_seconds or seconds or not minutes:
        return value
    typed = f"{minutes // 60:.0f}:{minutes % 60:02.0f}"
    return Unusable(
        f"{typed}, which is ambiguous: Excel stored it as hours and minutes. Type 0:{typed} for "
        f"minutes and seconds or {typed}:00 for hours, in a column formatted as h:mm:ss"
    )
