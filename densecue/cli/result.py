"""What a command hands back, and the table that most of them print."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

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
