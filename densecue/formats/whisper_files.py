"""Recognise the transcripts that Whisper writes. Each is a table of one video."""

import re
from statistics import median
from typing import Any

from densecue.config.file_format import NO_COLUMN, FileFormat
from densecue.formats.records import is_records

_TSV_HEADER = "start\tend\ttext\n"
# No line of speech lasts this many seconds, and hardly one so few milliseconds.
_SHORTEST_MILLISECONDS = 100


def whisper_segments(content: Any) -> list[dict[str, Any]] | None:
    """Those of Whisper's JSON. A silent video has none."""
    segments = content.get("segments") if isinstance(content, dict) else None
    if segments == [] and "text" in content:
        return []
    if segments and is_records(segments) and {"start", "end", "text"} <= set(segments[0]):
        return list(segments)
    return None


def is_whisper_tsv(text: str) -> bool:
    """Its times are whole milliseconds, though its header does not say so."""
    if not f"{text[: len(_TSV_HEADER)]}\n".startswith(_TSV_HEADER):
        return False
    spans = re.findall(r"^([0-9]{1,9})\t([0-9]{1,9})\t", text, re.MULTILINE)
    if not spans:
        return text.strip() == _TSV_HEADER.strip()
    return median(int(end) - int(start) for start, end in spans) >= _SHORTEST_MILLISECONDS


def of_one_video(file_format: FileFormat, **defaults: str) -> FileFormat:
    """The format of a table with no video column. What the user has said still holds."""
    video = file_format.columns.video or NO_COLUMN
    changes = {name: getattr(file_format, name) or value for name, value in defaults.items()}
    columns = file_format.columns.model_copy(update={"video": video})
    return file_format.model_copy(update={**changes, "columns": columns})
