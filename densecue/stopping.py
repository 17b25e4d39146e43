"""Treat SIGTERM as Ctrl-C, so that one path ends a job in good order."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

# Kept here, since Ray raises a KeyboardInterrupt of its own in place of ours.
_received: list[int] = []


def signal_received() -> int:
    return _received.pop() if _received else signal.SIGINT


def _interrupt(number: int, frame: object) -> None:
    _received.append(number)
    raise KeyboardInterrupt


@contextmanager
def _handled(numbers: Iterable[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    """Only the main thread gets signals, so in any other this does nothing."""
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def on_termination() -> AbstractContextManager[None]:
    return _handled([signal.SIGTERM], _interrupt)


@contextmanager
def deferred() -> Iterator[None]:
    """Let the block finish before a first Ctrl-C or SIGTERM takes effect. A second is not held."""
    held: list[int] = []

    def hold(number: int, frame: object) -> None:
        held.append(number)
        if len(held) > 1:
            raise KeyboardInterrupt

    heeded = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) != signal.SIG_IGN]
    try:
        with _handled(heeded, hold):
            yield
    finally:
        if held:
            _interrupt(held[0], None)
