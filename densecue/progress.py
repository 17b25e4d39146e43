"""How far the long steps are: bars on a terminal, and elsewhere a line in the log now and then."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from math import inf
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30


def printable(text: str) -> str:
    """With control characters spelled out, so that text from a file cannot command a terminal."""
    return re.sub(r"[\0-\x08\x0b-\x1f\x7f-\x9f]", lambda found: f"\\x{ord(found[0]):02x}", text)


@cache
def _bars() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    return Progress(
        TextColumn("{task.fields[title]}", markup=False),
        BarColumn(bar_width=24),
        TextColumn("{task.fields[text]}", markup=False),
        console=Console(stderr=True, soft_wrap=True, highlight=False, markup=False, emoji=False),
        transient=True,
        refresh_per_second=2,
        speed_estimate_period=inf,
        disable=True,
    )


@contextmanager
def on_terminal() -> Iterator[None]:
    """Draw bars on standard error. What is written to `sys.stderr` meanwhile appears above them."""
    _bars().disable = False
    try:
        yield
    finally:
        _bars().stop()
        _bars.cache_clear()


def advance(task: str, done: int, total: int, unit: str, deadline: float | None = None) -> str:
    """Gives the count and the time left as text. A start-up or an earlier run does not count.

    `deadline` is the seconds after which the task ends anyway.
    """
    bars = _bars()
    if not any(each.description == task for each in bars.tasks):
        bars.add_task(task, completed=done, title=printable(task), text="", logged=bars.get_time())
    state = next(each for each in bars.tasks if each.description == task)
    bars.update(state.id, completed=done, total=total)
    left = min(state.time_remaining or inf, inf if deadline is None else deadline)
    text = f"{done} of {total} {unit}"
    if 1 <= left < inf and done < total:
        text += f", about {timedelta(seconds=round(left))} left"
    bars.update(state.id, text=text)
    if done >= total:
        end(task)
    elif not bars.disable:
        bars.start()
    elif bars.get_time() - state.fields["logged"] >= _SECONDS_BETWEEN_LINES:
        bars.update(state.id, logged=bars.get_time())
        logger.info("%s: %s", task, text)
    return text


def end(task: str) -> None:
    bars = _bars()
    for state in bars.tasks:
        if state.description == task:
            bars.remove_task(state.id)
    if not bars.tasks and not bars.disable:
        bars.stop()  # The cursor is hidden only while there is a bar.
