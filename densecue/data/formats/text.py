"""Users' text and JSON files, in whichever encoding they were saved."""

import json
import logging
import re
from pathlib import Path
from typing import Any

from densecue.data.limits import MAX_FILE_BYTES, MAX_NESTING
from densecue.errors import InputError
from densecue.files import parse_json, read_bytes

logger = logging.getLogger(__name__)

_OTHER_CODE_PAGES = [f"cp{n}" for n in (1250, 1251, 1253, 1254, 1255, 1256, 932, 949, 950)]
_OTHER_CODE_PAGES.append("gb18030")
# What other code pages give when read as Western: runs of accents, or symbols within words.
_NOT_WESTERN = re.compile(
    rb"[^\0-\x7f\x85\x91-\x97\xa0]{4}|[\x81\x8d\x8f\x90\x9d]|[a-z][\xb3\xb9\xbf][a-z]"
)
# One odd word among many accents is not another language.
_ACCENTS_PER_ODD_WORD = 50


def read_file(path: Path) -> bytes:
    return read_bytes(path, MAX_FILE_BYTES)


def decode(content: bytes, path: Path) -> str:
    """The text, without byte-order marks and with `\\n` for every kind of line end."""
    encoding = json.detect_encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding != "utf-8":
            raise InputError(
                f"{path} is not a text file, or is damaged {encoding} at byte {error.start}"
            ) from None
        text = _from_code_page(content, path, content.count(b"\n", 0, error.start) + 1)
    # Files joined with `cat` have marks in the middle, and DOS ended a file with Ctrl-Z.
    text = text.replace("\ufeff", "").rstrip("\x1a")
    if "\0" in text:
        raise InputError(f"{path} is not a text file")
    return re.sub(r"\r\r\n|\r\n?", "\n", text)


def _from_code_page(content: bytes, path: Path, line: int) -> str:
    """No file names its code page, so the user is told which one was taken."""
    if b"\0" in content:
        raise InputError(f"{path} is not a text file")
    as_utf8 = content.decode("utf-8", "replace")
    if len(re.findall("[^\0-\x7f\ufffd]", as_utf8)) >= as_utf8.count("\ufffd"):
        raise InputError(f"{path} is UTF-8, but line {line} is not; save it all as UTF-8")
    encoding = "cp1252"
    if len(_NOT_WESTERN.findall(content)) * _ACCENTS_PER_ODD_WORD >= as_utf8.count("\ufffd"):
        from charset_normalizer import from_bytes

        # Only the words tell code pages apart; times and ids would drown them.
        words = b" ".join(re.findall(rb"[A-Za-z\x80-\xff][@-\xff]*", content[: 2**20]))
        words = b" ".join(word for word in words.split() if not word.isascii())
        match = from_bytes(words, cp_isolation=_OTHER_CODE_PAGES).best()
        encoding = match.encoding if match else "utf-8"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError:
        raise InputError(f"{path}: line {line} is in no known encoding; save it as UTF-8") from None
    example = re.search(r"\w{0,20}[^\0-\x7f]+\w*", text.split("\n", line)[line - 1])
    logger.warning(
        "Warning: %s is not Unicode, and was read as %s. If %r in line %d is wrong, save the "
        "file as UTF-8.",
        *(path, encoding, example[0][:40] if example else "", line),
    )
    return text


def read_text(path: Path) -> str:
    return decode(read_file(path), path)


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
