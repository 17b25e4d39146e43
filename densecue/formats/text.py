"""Users' text and JSON files, in whichever encoding they were saved."""

import logging
import re
from pathlib import Path
from typing import Any

from densecue.errors import InputError
from densecue.files import parse_json, read_bytes
from densecue.formats.advice import NAME_ENCODING
from densecue.formats.limits import MAX_FILE_BYTES, MAX_NESTING

logger = logging.getLogger(__name__)

_ENCODINGS = [
    *(f"utf-{form}" for form in ("8", "8-sig", "16", "16-le", "16-be", "32", "32-le", "32-be")),
    *(f"cp{page}" for page in (1250, 1251, 1252, 1253, 1254, 1255, 1256, 932, 949, 950)),
    "gb18030",
]
# Up to this confidence, chardet takes French or Italian for Polish or Russian.
_UNSURE = 0.12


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
