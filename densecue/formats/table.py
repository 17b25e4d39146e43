"""Annotations from rows of cells, one event a row, whether from CSV, JSON or a workbook."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from densecue.config.file_format import FileFormat
from densecue.errors import InputError
from densecue.formats.columns import (
    FRAME,
    MISSING,
    REQUIRED,
    SYNONYMS,
    TIMES,
    Cell,
    Number,
    Rows,
    Table,
    cell_at,
    cell_id,
    cell_seconds,
    cell_text,
    check_caption_column,
    check_length_column,
    check_video_column,
    check_whole_minutes,
    find_columns,
    is_header,
    missing_columns,
    with_first_row,
)
from densecue.formats.layouts import require_subset
from densecue.formats.text import NAME_UNIT, Problems, shown
from densecue.formats.times import (
    MILLISECOND,
    SECOND,
    Frames,
    NumberStyle,
    check_event_count,
    frames_resolved,
    named_unit,
    positive_number,
    ratio,
    with_fitting_duration,
)
from densecue.schema import Annotation, Event

_TOTALS = ("total", "totals", "grand total", "sum")
_NO_DURATION = ("", "na", "n/a", "nan", "-")
# Times and lengths that were each rounded to a second differ by up to this much.
_ROUNDING = 1.0


class _Row(NamedTuple):
    place: str
    sheet: str
    video: str
    event: Event
    split: str
    duration: float | None
    duration_unit: Decimal
    """The unit that the duration has if it is not in seconds."""
    frames: Frames | None
    """Where the table gives a frame rate, and nothing says whether the times count frames."""


def table_annotations(
    tables: Sequence[Table], path: Path, subset: str | None, file_format: FileFormat
) -> tuple[dict[str, Annotation], list[str]]:
    """The videos, and a line for each table that says which columns were read.

    Tables without a header, such as a workbook's sheet of notes, are passed over.
    """
    named, problems = file_format.columns, Problems(path)
    usable = [with_first_row(table, named) for table in tables if is_header(table.header, named)]
    if not usable:
        raise missing_columns(path, tables, named)
    readers = [_TableReader(table, file_format, problems) for table in usable]
    rows = [row for reader in readers for row in _without_event_lengths(reader.rows())]
    if subset is not None:
        problems.raise_any()
        require_subset(path, subset.lower(), {row.split for row in rows} - {""})
    videos: dict[str, list[_Row]] = defaultdict(list)
    for row in rows:
        if subset is None or row.split == subset.lower():
            videos[row.video].append(row)
        elif not row.split:
            problems.add(row.place, "the split is empty")
    annotations = {video: _annotation(found, problems) for video, found in videos.items()}
    problems.raise_any()
    if not annotations:
        raise InputError(f"{path} holds no video: there is no row below its header")
    frames = {row.video: row.frames for found in videos.values() for row in found if row.frames}
    return frames_resolved(annotations, frames, path), [reader.describe() for reader in readers]


class _TableReader:
    def __init__(self, table: Table, file_format: FileFormat, problems: Problems) -> None:
        self._table, self._format, self._problems = table, file_format, problems
        self._prefix = f"sheet {table.sheet}, " if table.sheet else ""
        self._subject = f"{problems.path}: {self._prefix}"
        try:
            self._columns = columns = find_columns(table.header, file_format.columns)
        except InputError as error:
            raise InputError(f"{self._subject}{error}") from None
        unit, own_units = file_format.time_unit, (columns["start"].unit, columns["end"].unit)
        in_frames = unit == "frames" or (not unit and FRAME in own_units)
        if in_frames and not file_format.frame_rate and "rate" not in columns:
            raise InputError(
                f"{problems.path} has no start or end column in seconds, and no frame rate for "
                f"the frames in {shown(columns['start'].title)}. {NAME_UNIT}"
            )

    def describe(self) -> str:
        found = ((role, self._columns.get(role)) for role in SYNONYMS)
        names = {role: shown(c.title or c.place + 1) for role, c in found if c}
        names["end"] = f"start + {names['end']}" if self._columns["end"].is_length else names["end"]
        listed = (f"{role} = {n}" for role, n in ({"video": "the file's name"} | names).items())
        unit = f"; times in {self._format.time_unit}" if self._format.time_unit else ""
        return f"{self._subject}columns {', '.join(listed)}{unit}"

    def rows(self) -> list[_Row]:
        table, columns = self._table, self._columns
        written = list(self._event_rows())
        places = [columns[role].place for role in TIMES if role in columns]
        times = [cell_at(row, place) for _, row in written for place in places]
        style = NumberStyle.of((t for t in times if isinstance(t, str)), self._usual_decimal_mark())
        rows, sources = [], []
        for number, row in written:
            place = f"{self._prefix}{'record' if table.is_json else 'row'} {number}"
            with self._problems.at(place):
                self._check_width(row)
                rows.append(self._row(row, place, style))
                sources.append(row)
        videos, events = [row.video for row in rows], [row.event for row in rows]
        try:
            if "video" in columns:
                check_video_column(columns["video"], videos, events)
                check_length_column(columns["end"], videos, events)
            if not self._format.time_unit and len(rows) == len(written):
                check_whole_minutes(times)
            check_caption_column(table.header, columns, videos, sources)
        except InputError as error:
            raise InputError(f"{self._subject}{error}") from None
        return rows

    def _row(self, row: Sequence[Cell], place: str, style: NumberStyle) -> _Row:
        table, columns = self._table, self._columns
        cells: dict[str, Cell] = {"video": self._problems.path.stem, "split": table.sheet}
        cells |= {role: cell_at(row, column.place) for role, column in columns.items()}
        cells |= {role: "" for role in ("duration", "split") if cells.get(role) is MISSING}
        for role in ("video", "start", "end"):
            if cells[role] == "":
                raise InputError(f"the {role} is empty; fill it in on every row")
        rate, count = (_number(cells.get(role, "")) for role in ("rate", "frames"))
        start, end = (
            cell_seconds(cells[role], f"the {role}", self._unit(role, rate), style)
            for role in ("start", "end")
        )
        end = round(start + end, 6) if columns["end"].is_length else end
        event = Event(start, end, cell_text(cells["caption"], "the caption"))

        duration, other_unit = None, SECOND
        if str(cells.get("duration", "")).lower() not in _NO_DURATION:
            if (unit := columns["duration"].unit) is None:
                other_unit = self._unit("start", rate)
            unit = min(other_unit, SECOND) if unit is None else self._unit("duration", rate)
            duration = cell_seconds(cells["duration"], "the duration", unit, style)
        is_bare = _number(cells["end"]) and not self._format.time_unit
        may_count = is_bare and columns["start"].unit is None
        frames = Frames(self._format.frame_rate or rate, count) if rate and may_count else None
        video, split = cell_id(cells["video"]), cell_text(cells["split"], "the split").lower()
        return _Row(place, table.sheet, video, event, split, duration, other_unit, frames)

    def _unit(self, role: str, rate: float | None) -> Decimal:
        """The user's wins over that in the name of a start or an end."""
        own = self._columns[role].unit
        if own is None and self._columns[role].is_length:
            own = self._columns["start"].unit
        if own is None or (self._format.time_unit and role != "duration"):
            return named_unit(self._format, rate)
        if own is FRAME:
            return named_unit(self._format.model_copy(update={"time_unit": "frames"}), rate)
        return own

    def _usual_decimal_mark(self) -> str:
        units = {self._columns[role].unit for role in TIMES if role in self._columns}
        if {MILLISECOND, FRAME} & units or self._format.time_unit in ("milliseconds", "frames"):
            return ""
        return "," if self._table.delimiter == ";" else "."

    def _event_rows(self) -> Rows:
        """Leave out blank rows, comments, totals, and the header where joined files repeat it."""
        counts: Counter[Cell] = Counter()
        ids, captions = self._columns.get("video"), self._columns["caption"]
        for number, row in self._table.rows:
            filled = [cell for cell in row if cell != ""]
            is_comment = len(filled) == 1 and str(filled[0]).startswith("#")
            video = cell_at(row, ids.place) if ids else ""
            label = str(video if ids else cell_at(row, 0)).lower().rstrip(":")
            is_total = label in _TOTALS and cell_at(row, captions.place) == ""
            if filled and not is_comment and not is_total and row != self._table.header:
                counts[video] += 1
                check_event_count(counts[video], f"{self._subject}the video of row {number}")
                yield number, row

    def _check_width(self, row: Sequence[Cell]) -> None:
        needed = 1 + max(column.place for role, column in self._columns.items() if role in REQUIRED)
        named = max(place for place, cell in enumerate(self._table.header, 1) if cell)
        if self._table.delimiter and len(row) < needed:
            raise InputError(f"it has {len(row)} of the header's {named} cells")
        if self._table.delimiter and any(row[named:]):
            advice = f"put quotes around a value that holds {self._table.delimiter!r}"
            raise InputError(f"it has more cells than the header's {named}; {advice}")


def _number(cell: Cell) -> float | None:
    return positive_number(cell.value if isinstance(cell, Number) else cell)


def _without_event_lengths(rows: list[_Row]) -> list[_Row]:
    """A duration that is `end - start` on every row is the event's, not the video's."""
    timed = [(r.duration, r.duration_unit, r.event) for r in rows if r.duration is not None]
    as_read = [(duration, event) for duration, _, event in timed]
    in_other_unit = [(duration * float(ratio(unit)), event) for duration, unit, event in timed]
    for reading in (as_read, in_other_unit):
        are_lengths = all(abs(length - (e.end - e.start)) <= _ROUNDING for length, e in reading)
        if are_lengths and any(length < event.end for length, event in reading):
            return [row._replace(duration=None) for row in rows]
    return rows


def _annotation(rows: list[_Row], problems: Problems) -> Annotation:
    first = next((row for row in rows if row.duration is not None), rows[0])
    if other := next((row for row in rows if row.sheet != rows[0].sheet), None):
        cause = f"video {first.video} is on sheet {rows[0].sheet} too; pick one as FILE#SHEET"
        problems.add(other.place, cause)
    if other := next((row for row in rows if row.duration not in (None, first.duration)), None):
        lengths = f"{other.duration:g} s here but {first.duration:g} s in {first.place}"
        problems.add(other.place, f"video {first.video} lasts {lengths}")
    annotation = Annotation(first.duration, tuple(row.event for row in rows))
    return with_fitting_duration(annotation, first.duration_unit)
