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

_UNICODE = ("8", "8-sig", "16", "16-le", "16-be", "32", "32-le", "32-be")
_WESTERN = ["cp1252", *(f"utf-{form}" for form in _UNICODE)]
_OTHERS = ["gb18030", *(f"cp{n}" for n in (1250, 1251, 1253, 1254, 1255, 1256, 932, 949, 950))]
# A few accents fit many code pages, so the others compete only for text with runs of accents, or
# with symbols inside words.
_NOT_WESTERN = re.compile(
    rb"[^\0-\x7f\x85\x91-\x97\xa0]{4}|[\x81\x8d\x8f\x90\x9d]|[a-z][\xb3\xb9\xbf][a-z]"
)
# Times and ids would drown the words that tell code pages apart.
_LONG_ASCII = re.compile(rb"(?<=[\1-\x7f]{20})[\1-\x7f]+(?=[\1-\x7f]{20})")
_CONTROLS = bytes([*range(1, 9), 11, 12, *range(14, 32)])


def read_file(path: Path) -> bytes:
    return read_bytes(path, MAX_FILE_BYTES)


def decode(content: bytes, path: Path, encoding: str | None = None) -> str:
    """The text, without byte-order marks and with `\\n` for every kind of line end."""
    name = encoding or _detected_encoding(content)
    try:
        text = content.decode(name)
    except UnicodeError as error:
        raise InputError(
            f"{path} is not a text file, or is damaged {name} at byte {getattr(error, 'start', 0)}"
            f"; save it as UTF-8, or {NAME_ENCODING}"
        ) from None
    # Files joined with `cat` have marks in the middle, and DOS ended a file with Ctrl-Z.
    text = text.replace("\ufeff", "").rstrip("\x1a")
    if "\0" in text:
        raise InputError(f"{path} is not a text file")
    text = re.sub(r"\r\r\n|\r\n?", "\n", text)
    if not encoding and not name.startswith("utf") and not text.isascii():
        _report_code_page(content, text, path, name)
    return text


def _detected_encoding(content: bytes) -> str:
    import chardet

    # A stray control character would make it call the file binary. In UTF-16 they are halves.
    sample = content.rstrip(b"\x1a") if b"\0" in content else content.translate(None, _CONTROLS)
    found = chardet.detect(
        _LONG_ASCII.sub(b"", sample),
        include_encodings=_WESTERN + _OTHERS if _NOT_WESTERN.search(content) else _WESTERN,
        max_bytes=MAX_FILE_BYTES,
        compat_names=False,
    )
    return found["encoding"] or "utf-8"


def _report_code_page(content: bytes, text: str, path: Path, encoding: str) -> None:
    """No file names its code page, so the user is told which one was taken."""
    as_utf8 = content.decode("utf-8", "replace")
    line = as_utf8.count("\n", 0, as_utf8.find("\ufffd")) + 1
    if len(re.findall("[^\0-\x7f\ufffd]", as_utf8)) >= as_utf8.count("\ufffd"):
        raise InputError(f"{path} is UTF-8, but line {line} is not; save it all as UTF-8")
    example = re.search(r"\w{0,20}[^\0-\x7f]+\w*", text.split("\n", line)[line - 1])
    logger.warning(
        "Warning: %s is not Unicode, and was read as %s. If %r in line %d is wrong, %s.",
        *(path, encoding, example[0][:40] if example else "", line, NAME_ENCODING),
    )


def read_text(path: Path, encoding: str | None = None) -> str:
    return decode(read_file(path), path, encoding)


def limited_json(text: str, subject: str) -> Any:
    content = parse_json(text, subject)
    level = [content]
    for _ in range(MAX_NESTING + 1):
        level = [value for value in level if isinstance(value, dict | list)]
        if not level:
            return content
        level = [v for part in level for v in (part.values() if isinstance(part, dict) else part)]
    raise InputError(f"{subject} is nested too deeply: the limit is {MAX_NESTING} levels")


def read_limited_json(path: Path) -> Any:
    return limited_json(read_text(path), str(path))
