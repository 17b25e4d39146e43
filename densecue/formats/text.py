"""What all readers share: limits, messages, and decoding text and JSON."""

import logging
import re
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from densecue.errors import InputError, raise_problems
from densecue.files import parse_json, read_bytes
from densecue.schema import valid_text

logger = logging.getLogger(__name__)

MAX_FILE_BYTES = 2**30
"""Of an annotation, transcript, caption or prediction file."""
MAX_WORKBOOK_BYTES = 2**28
"""Of an xlsx file once unpacked."""
MAX_NESTING = 64
"""Lists and objects within each other, in JSON."""
MAX_EVENTS_PER_VIDEO = 50_000
MAX_VIDEO_SECONDS = 24 * 3600
MAX_FEATURE_BYTES = 2**31
"""Of one video's features once unpacked. A file of many videos may have any size."""

SIMPLEST_TABLE = (
    "The simplest table that densecue reads is a CSV file with the header video,start,end,caption "
    "and rows such as clip.mp4,0,4.5,A dog runs"
)
NAME_UNIT = (
    "Name the unit with --time-unit, and the rate of frames with --frame-rate (in a card: "
    "time_unit and frame_rate under annotation_format or speech_format)."
)
NAME_ENCODING = (
    "save it as UTF-8, or name its encoding with --encoding (in a card: under annotation_format "
    "or speech_format)"
)
# A file that is wrong throughout is refused without reading all of it.
_MOST_PROBLEMS = 1000

_SHORT = reprlib.Repr()
_SHORT.maxstring, _SHORT.maxlevel = 60, 2
_ENCODINGS = [
    *(f"utf-{form}" for form in ("8", "8-sig", "16", "16-le", "16-be", "32", "32-le", "32-be")),
    *(f"cp{page}" for page in (1250, 1251, 1252, 1253, 1254, 1255, 1256, 932, 949, 950)),
    "gb18030",
]
# Up to this confidence, chardet takes French or Italian for Polish or Russian.
_UNSURE = 0.12


def name_columns(*roles: str) -> str:
    flags = " ".join(f"--column {role}=NAME" for role in roles)
    lone = " With video=none, the file is one video." if "video" in roles else ""
    return (
        f"Name the right one with {flags} (in a card: columns under annotation_format or "
        f"speech_format).{lone}"
    )


def unknown_layout(path: Path, detail: str = "") -> InputError:
    return InputError(f"{path} is in no format that densecue reads. {detail}{SIMPLEST_TABLE}")


def shown(value: object) -> str:
    """A value for a message, cut short: a file can hold one of any size."""
    try:
        return _SHORT.repr(value)
    except ValueError:  # Python refuses to print an integer of thousands of digits.
        return "a huge number"


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """A library that reads a damaged file can raise almost anything."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path} is not a readable {kind}: {error}") from None


@contextmanager
def prefixed(prefix: str) -> Iterator[None]:
    """Put `prefix`, which says where the fault is, before an `InputError` of the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix}{error}") from None


class Problems:
    """The faults of one file, collected so that a user can fix them in one pass."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._found: list[tuple[str, str]] = []

    def add(self, place: str, cause: object) -> None:
        self._found.append((valid_text(place), valid_text(str(cause))))
        if len(self._found) == _MOST_PROBLEMS:
            self.raise_any(f", read as far as {valid_text(place)}")

    @contextmanager
    def at(self, place: str) -> Iterator[None]:
        """Note an `InputError` of the block, and go on after it."""
        try:
            yield
        except InputError as error:
            self.add(place, error)

    def raise_any(self, remark: str = "") -> None:
        """A cause that all the faults share is said once."""
        lines = [f"{place}: {cause}" for place, cause in self._found]
        if len(lines) > 1 and len({cause for _, cause in self._found}) == 1:
            lines = [f"{len(lines)} problems of one kind, first at {lines[0]}"]
        raise_problems(f"{self.path}{remark}", lines)


def decode(content: bytes, path: Path, encoding: str | None = None) -> str:
    """The text, without byte-order marks and with `\\n` for every kind of line end."""
    import chardet

    found = chardet.detect(
        content, include_encodings=_ENCODINGS, max_bytes=MAX_FILE_BYTES, compat_names=False
    )
    name = encoding or found["encoding"] or "utf-8"
    try:
        text = content.decode(name)
    except UnicodeError as error:
        damage = f"damaged {name} at byte {getattr(error, 'start', 0)}"
        raise InputError(f"{path} is not a text file, or is {damage}; {NAME_ENCODING}") from None
    if "\0" in text:
        raise InputError(f"{path} is not a text file")
    if not encoding and not name.startswith("utf") and not text.isascii():
        as_utf8 = content.decode("utf-8", "replace")
        if len(re.findall("[^\0-\x7f\ufffd]", as_utf8)) >= as_utf8.count("\ufffd"):
            line = as_utf8.partition("\ufffd")[0].count("\n") + 1
            raise InputError(f"{path} is UTF-8, but line {line} is not; save it all as UTF-8")
        word = re.findall(r"\w{0,20}[^\0-\x7f]\S{0,20}", text)[0]
        if name != "cp1252" and found["confidence"] < _UNSURE:
            guess = f"It may be {name}, which gives {word!r}, or Western Europe's cp1252"
            raise InputError(f"{path} is not Unicode. {guess}; {NAME_ENCODING}")
        logger.warning("%s was read as %s. If %r is wrong, %s.", path, name, word, NAME_ENCODING)
    # Files joined with `cat` have marks in the middle, and DOS ended a file with Ctrl-Z.
    return re.sub(r"\r\r\n|\r\n?", "\n", text.replace("\ufeff", "").rstrip("\x1a"))


def read_text(path: Path, encoding: str | None = None) -> str:
    return decode(read_bytes(path, MAX_FILE_BYTES), path, encoding)


def limited_json(text: str, subject: str) -> Any:
    content = parse_json(text, subject)
    level = [content]
    for _ in range(MAX_NESTING + 1):
        level = [value for value in level if isinstance(value, dict | list)]
        if not level:
            return content
        level = [v for part in level for v in (part.values() if isinstance(part, dict) else part)]
    raise InputError(f"{subject} is nested too deeply: the limit is {MAX_NESTING} levels")


def one_line(text: str) -> str:
    """Without control characters, and with single spaces."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", valid_text(text)).split())
