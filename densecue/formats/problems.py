"""Gather a file's faults, so that a user can fix them in one pass."""

import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from densecue.errors import InputError, raise_problems
from densecue.schema import valid_text

# A file that is wrong throughout is refused without reading all of it.
_MOST_PROBLEMS = 1000

_SHORT = reprlib.Repr()
_SHORT.maxstring, _SHORT.maxlevel = 60, 2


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


class Problems:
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
