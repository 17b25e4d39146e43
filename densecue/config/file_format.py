"""What a user may say of a file of events, where the file does not say it."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from densecue.config.settings import Positive, Settings

TimeUnit = Literal["seconds", "milliseconds", "minutes", "frames"]
NO_COLUMN = "none"
"""Names a column that the table lacks. Without a video column, the file is one video."""

Column = Annotated[str, Field(min_length=1)] | Annotated[int, Field(ge=1, le=256)] | None


class Columns(Settings):
    """Each is a name in the header or a number from 1. The rest are found by their usual names."""

    video: Column = None
    start: Column = None
    end: Column = None
    caption: Column = None
    duration: Column = None
    split: Column = None

    @field_validator("start", "end", "caption")
    @classmethod
    def _required(cls, column: Column) -> Column:
        if column == NO_COLUMN:
            raise ValueError("a table needs this column")
        return column


UNNAMED = Columns()


class FileFormat(Settings):
    columns: Columns = UNNAMED
    time_unit: TimeUnit | None = None
    """Of bare numbers."""
    frame_rate: Positive | None = None
    """For times in frames. It wins over the file's own `fps`."""
    encoding: str | None = None

    @field_validator("encoding")
    @classmethod
    def _known(cls, encoding: str | None) -> str | None:
        try:
            "".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError("should be an encoding such as utf-8, cp1252 or shift_jis") from None
        return encoding


AS_FOUND = FileFormat()

CAPTION_SUFFIXES = {
    **{form: form for form in ("json", "csv", "parquet", "vtt", "srt", "ffmetadata")},
    "chapters": "txt",
    "label-studio": "json",
}
"""The formats that `caption` writes, with the suffix of each one's files."""
