"""Ids and captions come from files, and must not be able to command a terminal."""

import logging
import re
from typing import TextIO

_CONTROL = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """With each control character but line breaks and tabs spelled out."""
    return _CONTROL.sub(lambda control: f"\\x{ord(control[0]):02x}", text)


class LogHandler(logging.StreamHandler):
    """Shows a command's progress. A warning about data is shown once, though read many times."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__(stream)
        self._shown: set[str] = set()

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.WARNING and record.name.startswith("densecue.data."):
            if record.getMessage() in self._shown:
                return
            self._shown.add(record.getMessage())
        self.show(record)

    def show(self, record: logging.LogRecord) -> None:
        super().emit(record)
