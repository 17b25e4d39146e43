"""One function for each command, which the command line and the Python functions both call.

Each takes its command's flags as keywords, and returns a `Result`. Heavy libraries are imported
only once the settings have been checked.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

AnyPath = str | PathLike[str]
"""A path or a bucket's address, as the user gave it."""


@dataclass(frozen=True)
class Result:
    summary: dict[str, Any]
    """The command's JSON."""
    text: str
    """The same for a person to read."""
    remarks: Sequence[str] = ()
    """Lines of the text that the JSON has no place for. With `--json` they go to the log."""
