"""A JSON list of records as a table: the keys are its header."""

from collections.abc import Sequence
from typing import Any

from densecue.formats.cells import MISSING, Cell, Number, Unusable
from densecue.formats.header import Table
from densecue.formats.problems import shown

SPAN_KEYS = ("timestamp", "segment", "timestamps")
_MOST_KEYS = 256


def is_records(content: Any) -> bool:
    return isinstance(content, list) and bool(content) and all(isinstance(e, dict) for e in content)


def records_table(records: Sequence[dict[str, Any]]) -> Table:
    flat = [_with_span_apart(record) for record in records]
    header = list(dict.fromkeys(key for record in flat for key in record))[:_MOST_KEYS]
    rows = ([_cell(record.get(key)) for key in header] for record in flat)
    return Table(header, enumerate(rows, 1))


def _with_span_apart(record: dict[str, Any]) -> dict[str, Any]:
    for key in SPAN_KEYS:
        span = record.get(key)
        if isinstance(span, list) and len(span) == 2 and not isinstance(span[0], list):
            return {"start": span[0], "end": span[1]} | record
    return record


def _cell(value: Any) -> Cell:
    if value is None:
        return MISSING
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Number(value, str(value))
    return Unusable(f"{shown(value)}, not text or a number")
