"""Annotations from rows of cells, one event a row, whether from CSV, JSON or a workbook."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

from densecue.config.file_format import AS_FOUND, FileFormat
from densecue.errors import InputError
from densecue.formats.advice import NAME_UNIT
from densecue.formats.cells import MISSING, Cell, Number, cell_id, cell_seconds, cell_text
from densecue.formats.columns import FRAME, REQUIRED, TIMES, Column, find_columns
from densecue.formats.doubts import check_caption_column, check_video_column
from densecue.formats.header import Rows, Table, is_header, missing_columns, with_first_row
from densecue.formats.layouts import require_subset
from densecue.formats.problems import Problems, shown
from densecue.formats.times import MILLISECOND, SECOND, NumberStyle, check_event_count
from densecue.formats.units import (
    Frames,
    frames_resolved,
    named_unit,
    positive_number,
    ratio,
    with_fitting_duration,
)
from densecue.schema import Annotation, Event

logger = logging.getLogger(__name__)

_TOTALS = ("total", "totals", "grand total", "sum")
_WHOLE_UNITS = ("milliseconds", "frames")
_NO_DURATION = ("", "na", "n/a", "nan", "-")
# Times and lengths that were each rounded to a second differ by up to this much.
_ROUNDING = 1.0


@dataclass(frozen=True, slots=True)
class _Row:
    place: str
    sheet: str
    video: str
    event: Event
    duration: float | None
    subset: str
    duration_unit: Decimal
    """The unit that the duration has if it is not in seconds."""
    frames: Frames | None
    """Where the table gives a frame rate, and nothing says whether the times count frames."""


def table_annotations(
    tables: Sequence[Table],
    path: Path,
    subset: str | None,
    file_format: FileFormat = AS_FOUND,
    taken: list[str] | None = None,
) -> dict[str, Annotation]:
    """Tables without a header, such as a workbook's sheet of notes, are passed over.

    `taken` gains a line for each table that says which columns were read.
    """
    named, problems = file_format.columns, Problems(path)
    usable = [with_first_row(table, named) for table in tables if is_header(table.header, named)]
    if not usable:
        raise missing_columns(path, tables, named)
    rows: list[_Row] = []
    for table in usable:
        reader = _TableReader(table, file_format, problems)
        rows += _without_event_lengths(reader.rows())
        if taken is not None:
            taken.append(reader.describe())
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
    frames = {row.video: row.frames for row in rows if row.frames}
    return frames_resolved(annotations, frames, path)


class _TableReader:
    def __init__(self, table: Table, file_format: FileFormat, problems: Problems) -> None:
        self._table, self._format, self._problems = table, file_format, problems
        self._prefix = f"sheet {table.sheet}, " if table.sheet else ""
        self._subject = f"{problems.path}: {self._prefix}"
        try:
            self._columns = columns = find_columns(table.header, file_format.columns)
        except InputError as error:
            raise InputError(f"{self._subject}{error}") from None
        spans = [columns[role] for role in ("start", "end")]
        unit = file_format.time_unit
        in_frames = unit == "frames" or (not unit and any(c.unit is FRAME for c in spans))
        if in_frames and not file_format.frame_rate and "rate" not in columns:
            raise InputError(
                f"{problems.path} has no start or end column in seconds, and no frame rate for "
                f"the frames in {shown(table.header[spans[0].index])}. {NAME_UNIT}"
            )

    def describe(self) -> str:
        names = {"video": "the file's name"} | {
            role.replace("subset", "split"): self._title(self._columns[role])
            for role in (*REQUIRED, "duration", "subset")
            if role in self._columns
        }
        listed = ", ".join(f"{role} = {name}" for role, name in names.items())
        unit = f"; times in {self._format.time_unit}" if self._format.time_unit else ""
        return f"{self._subject}columns {listed}{unit}"

    def _title(self, column: Column) -> str:
        return shown(_at(self._table.header, column.index) or str(column.index + 1))

    def rows(self) -> list[_Row]:
        table, columns = self._table, self._columns
        written = list(self._event_rows())
        indices = [columns[role].index for role in TIMES if role in columns]
        times = [_at(row, index) for _, row in written for index in indices]
        style = NumberStyle.of((t for t in times if isinstance(t, str)), self._usual_decimal_mark())
        rows, sources = [], []
        for number, row in written:
            place = f"{self._prefix}{'record' if table.is_json else 'row'} {number}"
            with self._problems.at(place):
                if table.delimiter:
                    _check_width(row, table, columns)
                rows.append(self._row(row, place, style))
                sources.append(row)
        videos = [row.video for row in rows]
        try:
            if "video" in columns:
                check_video_column(table.header, columns["video"], videos, [r.event for r in rows])
            check_caption_column(table.header, columns, videos, sources)
        except InputError as error:
            raise InputError(f"{self._subject}{error}") from None
        self._warn_of_whole_minutes(times)
        return rows

    def _row(self, row: Sequence[Cell], place: str, style: NumberStyle) -> _Row:
        cells: dict[str, Cell] = {"video": self._problems.path.stem}
        cells |= {role: _at(row, column.index) for role, column in self._columns.items()}
        cells |= {role: "" for role in ("duration", "subset") if cells.get(role) is MISSING}
        for role in ("video", "start", "end"):
            if cells[role] == "":
                raise InputError(f"the {role} is empty; fill it in on every row")
        rate, count = (_number(cells.get(role, "")) for role in ("rate", "frames"))
        start, end = (
            cell_seconds(cells[role], f"the {role}", self._unit(role, rate), style)
            for role in ("start", "end")
        )
        event = Event(start, end, cell_text(cells["caption"], "the caption"))

        duration, other_unit = None, SECOND
        if str(cells.get("duration", "")).lower() not in _NO_DURATION:
            if self._columns["duration"].unit is None:
                other_unit = self._unit("start", rate)
                unit = min(other_unit, SECOND)
            else:
                unit = self._unit("duration", rate)
            duration = cell_seconds(cells["duration"], "the duration", unit, style)
        has_unit = self._format.time_unit or self._columns["start"].unit is not None
        is_bare = _number(cells["end"]) is not None
        frames = Frames(self._format.frame_rate or rate, count) if rate else None
        subset = cell_text(cells.get("subset", self._table.sheet), "the split").lower()
        return _Row(
            *(place, self._table.sheet, cell_id(cells["video"]), event, duration, subset),
            duration_unit=other_unit,
            frames=frames if is_bare and not has_unit else None,
        )

    def _unit(self, role: str, rate: float | None) -> Decimal:
        """The user's wins over that in the name of a start or an end."""
        own = self._columns[role].unit
        if own is None or (self._format.time_unit and role != "duration"):
            return named_unit(self._format, rate)
        if own is FRAME:
            return named_unit(self._format.model_copy(update={"time_unit": "frames"}), rate)
        return own

    def _usual_decimal_mark(self) -> str:
        units = [self._columns[role].unit for role in TIMES if role in self._columns]
        if {MILLISECOND, FRAME} & set(units) or self._format.time_unit in _WHOLE_UNITS:
            return ""
        return "," if self._table.delimiter == ";" else "."

    def _event_rows(self) -> Rows:
        """Leave out blank rows, comments, totals, and the header where joined files repeat it."""
        counts: dict[Cell, int] = defaultdict(int)
        ids = self._columns.get("video")
        for number, row in self._table.rows:
            filled = [cell for cell in row if cell != ""]
            is_comment = len(filled) == 1 and str(filled[0]).startswith("#")
            video = _at(row, ids.index) if ids else ""
            label = str(video if ids else _at(row, 0)).lower().rstrip(":")
            is_total = label in _TOTALS and _at(row, self._columns["caption"].index) == ""
            if filled and not is_comment and not is_total and row != self._table.header:
                counts[video] += 1
                check_event_count(
                    counts[video], f"{self._problems.path}: the video of row {number}"
                )
                yield number, row

    def _warn_of_whole_minutes(self, times: Sequence[Cell]) -> None:
        seconds = [time.total_seconds() for time in times if isinstance(time, timedelta)]
        if any(seconds) and not any(time % 60 for time in seconds):
            logger.warning(
                "Warning: %severy time is a whole minute, up to %s. Excel takes a typed 1:30 for "
                "an hour and a half; for minutes and seconds, type 0:01:30.",
                *(self._subject, timedelta(seconds=max(seconds))),
            )


def _number(cell: Cell) -> float | None:
    return positive_number(cell.value if isinstance(cell, Number) else cell)


def _at(row: Sequence[Cell], index: int) -> Cell:
    return row[index] if index < len(row) else ""


def _check_width(row: Sequence[Cell], table: Table, columns: dict[str, Column]) -> None:
    needed = 1 + max(columns[role].index for role in REQUIRED if role in columns)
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
    for in_other_unit in (False, True):
        timed = [
            (row.duration * (float(ratio(row.duration_unit)) if in_other_unit else 1), row.event)
            for row in rows
            if row.duration is not None
        ]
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
    events = tuple(row.event for row in rows)
    if not timed:
        return Annotation(None, events)
    return with_fitting_duration(Annotation(timed[0].duration, events), timed[0].duration_unit)
