"""What a command prints: its result, its tables and its log."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from densecue import storage
from densecue.progress import printable


@dataclass(frozen=True)
class Result:
    data: Any
    """Printed with `--json`."""
    text: str
    """Printed otherwise."""


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Cells are plain text, and are never cut or wrapped."""
    from rich.console import Console
    from rich.rule import Rule
    from rich.table import Table
    from rich.text import Text

    titles, *cells = ([Text(printable(cell)) for cell in row] for row in (header, *rows))
    drawn = Table(box=None, show_header=False, pad_edge=False)
    drawn.add_row(*titles)
    drawn.add_row(*(Rule(characters="-") for _ in titles))
    for row in cells:
        drawn.add_row(*row)
    lines = Console(width=sys.maxsize).render_lines(drawn, pad=False)
    return "\n".join("".join(part.text for part in line).rstrip() for line in lines)


def say(message: str) -> None:
    """A log that is closed or full must not stop the work."""
    with suppress(OSError):
        print(printable(storage.with_addresses(message)), file=sys.stderr, flush=True)


class _Handler(logging.Handler):
    """A warning about data is shown once, though the data is read many times."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := self.format(record)) not in self._shown:
            say(message)
        is_of_data = record.name.startswith(("densecue.data.", "densecue.formats."))
        if is_of_data and record.levelno == logging.WARNING:
            self._shown.add(message)


@contextmanager
def showing_log() -> Iterator[None]:
    logger = logging.getLogger("densecue")
    before = logger.handlers, logger.level, logger.propagate
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers, level, logger.propagate = before
        logger.setLevel(level)
