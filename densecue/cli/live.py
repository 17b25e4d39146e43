"""Progress on a terminal: a bar for each task, below the lines that are logged."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from densecue import progress
from densecue.cli.terminal import LogHandler, printable


class Bars:
    def __init__(self, stream: TextIO) -> None:
        self.console = Console(file=stream, soft_wrap=True, highlight=False, markup=False)
        self._tasks: dict[str, TaskID] = {}
        self.bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=24),
            TextColumn("{task.fields[standing]}", markup=False),
            console=self.console,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def __call__(self, task: str, standing: progress.Standing | None) -> None:
        if standing is None:
            if task in self._tasks:
                self.bars.remove_task(self._tasks.pop(task))
            # Only while there is a bar is the cursor hidden.
            if not self._tasks:
                self.bars.stop()
            return
        if task not in self._tasks:
            self._tasks[task] = self.bars.add_task(printable(task), standing="")
        done, total = standing.done, standing.total
        self.bars.update(self._tasks[task], completed=done, total=total, standing=str(standing))
        self.bars.start()


class _AboveBars(LogHandler):
    def __init__(self, stream: TextIO, console: Console) -> None:
        super().__init__(stream)
        self._console = console

    def show(self, record: logging.LogRecord) -> None:
        self._console.out(self.format(record))


@contextmanager
def live_progress(stream: TextIO) -> Iterator[LogHandler]:
    """Yields the handler through which lines must go meanwhile."""
    display = Bars(stream)
    try:
        with progress.shown_by(display):
            yield _AboveBars(stream, display.console)
    finally:
        display.bars.stop()
