"""How far the long steps are. They say so here, and the command line chooses how it is shown."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30


@dataclass(frozen=True)
class Standing:
    done: int
    total: int
    unit: str
    seconds_left: float | None

    @property
    def time_left(self) -> str:
        left = self.seconds_left
        return f"about {timedelta(seconds=round(left))} left" if left and left >= 1 else ""

    def __str__(self) -> str:
        count = f"{self.done} of {self.total} {self.unit}"
        return ", ".join(filter(None, (count, self.time_left)))


Display = Callable[[str, Standing | None], None]
"""Shows a task's standing. None means that the task is over."""


class PlainLines:
    """For a log: a line now and then for each task, and none for one that is soon over."""

    def __init__(self) -> None:
        self._shown: dict[str, float] = {}

    def __call__(self, task: str, standing: Standing | None) -> None:
        now = time.monotonic()
        if standing is None:
            self._shown.pop(task, None)
        elif now - self._shown.setdefault(task, now) >= _SECONDS_BETWEEN_LINES:
            self._shown[task] = now
            logger.info("%s: %s", task, standing)


_displays: list[Display] = [PlainLines()]
_first_seen: dict[str, tuple[float, int]] = {}


@contextmanager
def shown_by(display: Display) -> Iterator[None]:
    _displays.append(display)
    try:
        yield
    finally:
        _displays.pop()
        _first_seen.clear()


def advance(task: str, done: int, total: int, unit: str, deadline: float | None = None) -> Standing:
    """The pace is timed from the first call, so a start-up or an earlier run does not count.

    `deadline` is the seconds after which the task ends anyway.
    """
    now = time.monotonic()
    began, done_before = _first_seen.setdefault(task, (now, done))
    left = (now - began) / (done - done_before) * (total - done) if done > done_before else None
    if deadline is not None:
        left = max(0.0, min(deadline, left or deadline))
    standing = Standing(done, total, unit, left)
    if done < total:
        _displays[-1](task, standing)
    else:
        end(task)
    return standing


def end(task: str) -> None:
    _first_seen.pop(task, None)
    _displays[-1](task, None)
