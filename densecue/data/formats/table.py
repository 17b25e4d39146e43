"""Annotations from rows of cells, one event a row, whether they came from CSV or a workbook."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from densecue.data.formats.cells import Cell, cell_seconds, cell_text
from densecue.data.formats.columns import REQUIRED, TIMES, Column, find_columns, roles_named
from densecue.data.formats.layouts import require_subset
from densecue.data.formats.problems import Problems, shown
from densecue.data.formats.times import MILLISECOND, NumberStyle, check_event_count
from densecue.errors import InputError
from densecue.schema import Annotation, Event

HEADER_SEARCH_ROWS = 50

_TOTALS = ("total", "totals", "grand total", "sum")
# Times and lengths that were each rounded to a second differ by up to this much.
_ROUNDING = 1.0


Rows = Iterator[tuple[int, Sequence[Cell]]]


@dataclass(frozen=True)
class Table:
    header: Sequence[Cell]
    rows: Rows
    """Those below the header, each with its number."""
    sheet: str = ""
    delimiter: str = ""


@dataclass(frozen=True, slots=True)
class _Row:
    place: str
    sheet: str
    video: str
    event: Event
    duration: float | None
    subset: str


def find_header(rows: Rows) -> Sequence[Cell]:
    """Read up to the row that names all the required columns; failing that, give the closest."""
    closest: Sequence[Cell] = ()
    for _, row in islice(rows, HEADER_SEARCH_ROWS):
        if len(roles_named(row)) > len(roles_named(closest)):
            closest = row
        if is_header(closest):
            break
    return closest


def is_header(row: Sequence[Cell]) -> bool:
    return len(roles_named(row)) == len(REQUIRED)


def table_annotations(
    tables: Sequence[Table], path: Path, subset: str | None
) -> dict[str, Annotation]:
    """Tables without a header, such as a workbook's sheet of notes, are passed over."""
    usable = [table for table in tables if is_header(table.header)]
    if not usable:
        headers = (table.header for table in tables)
        raise _no_header(path, max(headers, key=lambda row: len(roles_named(row)), default=()))
    problems = Problems(path)
    rows = [row for table in usable for row in _without_event_lengths(_rows(table, problems))]
    if subset is not None:
        problems.raise_any()
        subset = subset.lower()
        require_subset(path, subset, {row.subset for row in rows} - {""})
        for row in rows:
            if not row.subset:
                problems.add(row.place, "the split is empty")
        rows = [row for row in rows if row.subset == subset]
    videos: dict[str, list[_Row]] = defaultdict(list)
    for row in rows:
        videos[row.video].append(row)
    annotations = {video: _annotation(found, problems) for video, found in videos.items()}
    problems.raise_any()
    if not annotations:
        raise InputError(f"{path} holds no video: there is no row below its header")
    return annotations


def _no_header(path: Path, closest: Sequence[Cell]) -> InputError:
    named = roles_named(closest)
    if len(named) < 2:
        return InputError(
            f"{path} is in no format that densecue reads: ActivityNet's, YouCook2's or ViTT's "
            "JSON, Charades-STA text, SRT, VTT, or a table headed video, start, end, caption"
        )
    missing = " or ".join(role for role in REQUIRED if role not in named)
    names = ", ".join(shown(cell) for cell in closest[:20] if cell and isinstance(cell, str))
    return InputError(f"{path} has no {missing} column. Its header is {names}")


def _rows(table: Table, problems: Problems) -> list[_Row]:
    prefix = f"sheet {table.sheet}, " if table.sheet else ""
    try:
        columns = find_columns(table.header)
    except InputError as error:
        raise InputError(f"{problems.path}: {prefix}{error}") from None
    written = list(_event_rows(table, columns, problems.path))
    times = [columns[role].index for role in TIMES if role in columns]
    style = NumberStyle.of(
        (cell for _, row in written for i in times if isinstance(cell := _at(row, i), str)),
        _usual_decimal_mark(table, columns),
    )
    rows = []
    for number, row in written:
        with problems.at(place := f"{prefix}row {number}"):
            if table.delimiter:
                _check_width(row, table, columns)
            cells = {role: _at(row, column.index) for role, column in columns.items()}
            for role in ("video", "start", "end"):
                if cells[role] == "":
                    raise InputError(f"the {role} is empty; fill it in on every row")
            seconds = {
                role: cell_seconds(cells[role], f"the {role}", columns[role].unit, style)
                for role in TIMES
                if cells.get(role, "") != ""
            }
            event = Event(
                seconds["start"], seconds["end"], cell_text(cells["caption"], "the caption")
            )
            video = cell_text(cells["video"], "the video")
            subset = cell_text(cells.get("subset", table.sheet), "the split").lower()
            rows.append(_Row(place, table.sheet, video, event, seconds.get("duration"), subset))
    return rows


def _usual_decimal_mark(table: Table, columns: dict[str, Column]) -> str:
    if any(column.unit == MILLISECOND for column in columns.values()):
        return ""
    return "," if table.delimiter == ";" else "."


def _event_rows(table: Table, columns: dict[str, Column], path: Path) -> Rows:
    """Leave out blank rows, comments, totals, and the header where joined files repeat it."""
    counts: dict[Cell, int] = defaultdict(int)
    for number, row in table.rows:
        filled = [cell for cell in row if cell != ""]
        is_comment = len(filled) == 1 and str(filled[0]).startswith("#")
        video, caption = (_at(row, columns[role].index) for role in ("video", "caption"))
        is_total = caption == "" and str(video).lower().rstrip(":") in _TOTALS
        if filled and not is_comment and not is_total and row != table.header:
            counts[video] += 1
            check_event_count(counts[video], f"{path}: the video of row {number}")
            yield number, row


def _at(row: Sequence[Cell], index: int) -> Cell:
    return row[index] if index < len(row) else ""


def _check_width(row: Sequence[Cell], table: Table, columns: dict[str, Column]) -> None:
    needed = 1 + max(columns[role].index for role in REQUIRED)
    named = max(index for index, cell in enumerate(table.header, 1) if cell)
    if len(row) < needed:
        raise InputError(f"it has {len(row)} of the header's {named} cells")
    if any(row[named:]):
        raise InputError(
            f"it has more cells than the header's {named}; put quotes around a value that holds "
            f"{table.delimiter!r}"
        )


def _without_event_lengths(rows: list[_Row]) -> Iterable[_Row]:
    """A duration that is `end - start` on every row is the event's, not the video's."""
    timed = [(row.duration, row.event) for row in rows if row.duration is not None]
    if any(duration < event.end for duration, event in timed) and all(
        math.isclose(duration, event.end - event.start, abs_tol=_ROUNDING)
        for duration, event in timed
    ):
        return (replace(row, duration=None) for row in rows)
    return rows


def _annotation(rows: list[_Row], problems: Problems) -> Annotation:
    first = rows[0]
    if other := next((row for row in rows if row.sheet != first.sheet), None):
        cause = f"video {first.video} is on sheet {first.sheet} too; pick one as FILE#SHEET"
        problems.add(other.place, cause)
    timed = [row for row in rows if row.duration is not None]
    if other := next((row for row in timed if row.duration != timed[0].duration), None):
        problems.add(
            other.place,
            f"video {first.video} lasts {other.duration:g} s here but {timed[0].duration:g} s "
            f"in {timed[0].place}",
        )
    return Annotation(timed[0].duration if timed else None, tuple(row.event for row in rows))
