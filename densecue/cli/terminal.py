"""What a command writes on standard error."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from densecue import storage
from densecue.progress import printable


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
