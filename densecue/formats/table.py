"""Annotations from rows of cells, one event a row, whether from CSV, JSON or a workbook."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from densecue.config.file_format import Columns, FileFormat
from densecue.errors import InputError
from densecue.formats import columns, text, times
from densecue.formats.columns import FRAME, RETYPE, Cell, Number, Rows, Table, Unusable
from densecue.formats.layouts import require_subset
from densecue.formats.text import Problems, name_columns, prefixed, shown
from densecue.formats.times import MILLISECOND, SECOND, Frames, NumberStyle
from densecue.schema import Annotation, Event, valid_text

_SPREADSHEET_ERROR = re.compile(r"#(NAME\?|REF!|VALUE!|DIV/0!|NUM!|N/A)")
_ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?E\+\d\d")
# Tools give these names to the rows' own ids as well.
_VAGUE_IDS = ("id", "name", "clip", "clipid", "clipname")
_TOTALS = ("total", "totals", "grand total", "sum")
_NO_DURATION = ("", "na", "n/a", "nan", "-")
# Times and lengths that were each rounded to a second differ by up to this much.
_ROUNDING = 1.0


class _Row(NamedTuple):
    place: str
    sheet: str
    cells: Sequence[Cell]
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
    problems = Problems(path)
    readers = [_TableReader(table, file_format, problems) for table in tables if not table.missing]
    if not readers:
        raise _no_header(path, tables, file_format.columns)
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
    annotations = times.frames_resolved(annotations, frames, path)
    return annotations, [reader.describe() for reader in readers]


def _no_header(path: Path, tables: Sequence[Table], named: Columns) -> InputError:
    table = min(tables, key=lambda table: len(table.missing), default=None)
    if table is None or (len(table.missing) > 2 and sum(map(bool, table.header)) < 3):
        return text.unknown_layout(path)
    missing = table.missing
    wanted = (f"{role} ({name!r})" if (name := getattr(named, role)) else role for role in missing)
    names = ", ".join(shown(cell) for cell in table.header[:20] if cell and isinstance(cell, str))
    lack = f"has no {' or '.join(wanted)} column. Its header is {names}. {name_columns(*missing)} "
    if len(missing) > 2 or table.is_json:
        return text.unknown_layout(path, f"As a table, it {lack}")
    return InputError(f"{path} {lack}{text.SIMPLEST_TABLE}")


class _TableReader:
    def __init__(self, table: Table, file_format: FileFormat, problems: Problems) -> None:
        self._table, self._format, self._problems = table, file_format, problems
        self._sheet = f"sheet {table.sheet}, " if table.sheet else ""
        self._subject = f"{problems.path}: {self._sheet}"
        with prefixed(self._subject):
            self._columns = found = columns.find_columns(table.header, file_format.columns)
        unit, own_units = file_format.time_unit, (found["start"].unit, found["end"].unit)
        in_frames = unit == "frames" or (not unit and FRAME in own_units)
        if in_frames and not file_format.frame_rate and "rate" not in found:
            raise InputError(
                f"{problems.path} has no start or end column in seconds, and no frame rate for "
                f"the frames in {shown(found['start'].title)}. {text.NAME_UNIT}"
            )

    def describe(self) -> str:
        found = ((role, self._columns.get(role)) for role in columns.SYNONYMS)
        names = {role: shown(c.title or c.place + 1) for role, c in found if c}
        names["end"] = f"start + {names['end']}" if self._columns["end"].is_length else names["end"]
        listed = (f"{role} = {n}" for role, n in ({"video": "the file's name"} | names).items())
        unit = f"; times in {self._format.time_unit}" if self._format.time_unit else ""
        return f"{self._subject}columns {', '.join(listed)}{unit}"

    def rows(self) -> list[_Row]:
        written, rows = list(self._event_rows()), []
        places = [self._columns[role].place for role in columns.TIMES if role in self._columns]
        time_cells = [_cell_at(row, place) for _, row in written for place in places]
        texts = (cell for cell in time_cells if isinstance(cell, str))
        style = NumberStyle.of(texts, self._usual_decimal_mark())
        for number, row in written:
            place = f"{self._sheet}{'record' if self._table.is_json else 'row'} {number}"
            with self._problems.at(place):
                self._check_width(row)
                rows.append(self._row(row, place, style))
        with prefixed(self._subject):
            if "video" in self._columns:
                _check_video_column(self._columns["video"], rows)
                _check_length_column(self._columns["end"], rows)
            if not self._format.time_unit and len(rows) == len(written):
                _check_whole_minutes(time_cells)
            self._check_caption_column(rows)
        return rows

    def _row(self, row: Sequence[Cell], place: str, style: NumberStyle) -> _Row:
        sheet, found = self._table.sheet, self._columns
        cells: dict[str, Cell] = {"video": self._problems.path.stem, "split": sheet}
        cells |= {role: _cell_at(row, column.place) for role, column in found.items()}
        cells |= {role: "" for role in ("duration", "split") if cells.get(role) is columns.MISSING}
        for role in ("video", "start", "end"):
            if cells[role] == "":
                raise InputError(f"the {role} is empty; fill it in on every row")
        rate, count = (_number(cells.get(role, "")) for role in ("rate", "frames"))
        start = _seconds(cells["start"], "the start", self._unit("start", rate), style)
        end = _seconds(cells["end"], "the end", self._unit("end", rate), style)
        end = round(start + end, 6) if found["end"].is_length else end
        event = Event(start, end, _text(cells["caption"], "the caption"))

        duration, other_unit = None, SECOND
        if str(cells.get("duration", "")).lower() not in _NO_DURATION:
            if found["duration"].unit is None:
                other_unit = self._unit("start", rate)
                unit = min(other_unit, SECOND)
            else:
                unit = self._unit("duration", rate)
            duration = _seconds(cells["duration"], "the duration", unit, style)
        is_bare = _number(cells["end"]) and not self._format.time_unit
        may_count = is_bare and found["start"].unit is None
        frames = Frames(self._format.frame_rate or rate, count) if rate and may_count else None
        video, split = _video_id(cells["video"]), _text(cells["split"], "the split").lower()
        return _Row(place, sheet, row, video, event, split, duration, other_unit, frames)

    def _unit(self, role: str, rate: float | None) -> Decimal:
        """The user's wins over that in the name of a start or an end."""
        own = self._columns[role].unit
        if own is None and self._columns[role].is_length:
            own = self._columns["start"].unit
        if own is None or (self._format.time_unit and role != "duration"):
            return times.named_unit(self._format, rate)
        return times.frame_length(self._format.frame_rate or rate) if own is FRAME else own

    def _usual_decimal_mark(self) -> str:
        units = {self._columns[role].unit for role in columns.TIMES if role in self._columns}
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
            video = _cell_at(row, ids.place) if ids else ""
            label = str(video if ids else _cell_at(row, 0)).lower().rstrip(":")
            is_total = label in _TOTALS and _cell_at(row, captions.place) == ""
            if filled and not is_comment and not is_total and row != self._table.header:
                counts[video] += 1
                times.check_event_count(counts[video], f"{self._subject}the video of row {number}")
                yield number, row

    def _check_width(self, row: Sequence[Cell]) -> None:
        last = max(c.place for role, c in self._columns.items() if role in columns.REQUIRED)
        named = max(place for place, cell in enumerate(self._table.header, 1) if cell)
        if self._table.delimiter and len(row) <= last:
            raise InputError(f"it has {len(row)} of the header's {named} cells")
        if self._table.delimiter and any(row[named:]):
            advice = f"put quotes around a value that holds {self._table.delimiter!r}"
            raise InputError(f"it has more cells than the header's {named}; {advice}")

    def _check_caption_column(self, rows: Sequence[_Row]) -> None:
        """A description of the whole video, or a class's number, is no caption beside real ones."""
        column, taken = self._columns["caption"], {other.place for other in self._columns.values()}
        if column.is_named or columns.plain_name(column.title).startswith(("caption", "sentence")):
            return
        captions = (_cell_at(row.cells, column.place) for row in rows)
        has_letters = any(isinstance(c, str) and re.search(r"[^\W\d_]", c) for c in captions)
        if has_letters and _varies(rows, column.place):
            return
        doubt = "is the same on all of a video's rows" if has_letters else "holds no words"
        for place, other in enumerate(self._table.header):
            is_better = _varies(rows, place) or not has_letters
            if place not in taken and is_better and _holds_words(rows, place):
                raise InputError(
                    f"the column {shown(column.title)} {doubt}, so the captions may be in another, "
                    f"such as {shown(other)}. {name_columns('caption')}"
                )


def _varies(rows: Sequence[_Row], place: int) -> bool:
    """Whether the column changes within a video."""
    values = {(row.video, _cell_at(row.cells, place)) for row in rows}
    return len(values) > len({row.video for row in rows})


def _holds_words(rows: Sequence[_Row], place: int) -> bool:
    """Unlike a column of ids, which have digits and no spaces."""
    cells = (_cell_at(row.cells, place) for row in rows)
    texts = (cell for cell in cells if isinstance(cell, str) and re.search(r"[^\W\d_]{2}", cell))
    words = [cell for cell in texts if " " in cell or not re.search(r"\d", cell)]
    return 2 * sum(cell.lower() not in ("true", "false") for cell in words) > len(rows)


def _check_video_column(column: columns.Column, rows: Sequence[_Row]) -> None:
    videos, events = [row.video for row in rows], [row.event for row in rows]
    is_vague = not column.is_named and columns.plain_name(column.title) in _VAGUE_IDS
    numbers = [int(video) for video in videos if re.fullmatch("[0-9]{1,9}", video)]
    counts = len(numbers) == len(videos) > 1 and all(a + 1 == b for a, b in pairwise(numbers))
    follow_on = len(events) > 2 and all(a.start < a.end <= b.start for a, b in pairwise(events))
    if is_vague and len(set(videos)) == len(videos) and (counts or follow_on):
        raise InputError(
            f"the column {shown(column.title)} seems to name the rows and not their videos, so "
            f"each row would become a video. {name_columns('video')}"
        )


def _check_length_column(column: columns.Column, rows: Sequence[_Row]) -> None:
    """A duration that stands in for the end may be the whole video's."""
    lengths = {(row.video, round(row.event.end - row.event.start, 6)) for row in rows}
    is_constant = 0 < len(lengths) == len({row.video for row in rows})
    holds_starts = all(row.event.start < row.event.end - row.event.start for row in rows)
    if column.is_length and not column.is_named and holds_starts and is_constant:
        raise InputError(
            f"there is no end column, and {shown(column.title)} may be the length of the video. "
            f"If it is that of the event, name it as the end. {name_columns('end')}"
        )


def _check_whole_minutes(cells: Sequence[Cell]) -> None:
    seconds = [cell.total_seconds() for cell in cells if isinstance(cell, timedelta)]
    if any(seconds) and not any(time % 60 for time in seconds):
        raise InputError(
            f"every time is a whole minute, up to {timedelta(seconds=max(seconds))}. Excel takes a "
            "typed 1:30 for an hour and a half; for minutes and seconds, type 0:01:30. If the "
            "times are right, say --time-unit seconds (in a card: time_unit)."
        )


def _cell_at(row: Sequence[Cell], place: int) -> Cell:
    return row[place] if place < len(row) else ""


def _text(cell: Cell, name: str) -> str:
    cell = cell.text if isinstance(cell, Number) else cell
    if isinstance(cell, timedelta):
        raise InputError(f"{name} is a time; {RETYPE}")
    if isinstance(cell, Unusable):
        raise InputError(f"{name} is {cell.cause}")
    if _SPREADSHEET_ERROR.fullmatch(cell):
        raise InputError(f"{name} is {cell}, a spreadsheet's error; {RETYPE}")
    return cell


def _video_id(cell: Cell) -> str:
    video_id = _text(cell, "the video")
    if _ROUNDED_NUMBER.fullmatch(video_id):
        cause = "Excel has rounded a long id, so several may have become one"
        raise InputError(f"the video is {video_id}: {cause}; {RETYPE}")
    if valid_text(video_id) != video_id:
        raise InputError("the video is not valid Unicode")
    return video_id


def _seconds(cell: Cell, name: str, unit: Decimal, style: NumberStyle) -> float:
    if isinstance(cell, Unusable):
        raise InputError(f"{name} is {cell.cause}")
    if isinstance(cell, timedelta):
        return times.video_time(cell.total_seconds(), name)
    return times.video_time(cell.value if isinstance(cell, Number) else cell, name, unit, style)


def _number(cell: Cell) -> float | None:
    return times.positive_number(cell.value if isinstance(cell, Number) else cell)


def _without_event_lengths(rows: list[_Row]) -> list[_Row]:
    """A duration that is `end - start` on every row is the event's, not the video's."""
    timed = [(r.duration, r.duration_unit, r.event) for r in rows if r.duration is not None]
    as_read = [(duration, event) for duration, _, event in timed]
    in_other_unit = [
        (duration * float(times.ratio(unit)), event) for duration, unit, event in timed
    ]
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
    return times.with_fitting_duration(annotation, first.duration_unit)
