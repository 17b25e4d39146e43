"""Run a command for `densecue.api`: its log, and its result or error, go out as lines of JSON."""

import json
import logging
import os
import signal
import sys
import threading
from contextlib import suppress
from typing import Any, TextIO

from densecue.cli import logging_to, run_command
from densecue.cli.terminal import LogHandler
from densecue.errors import DensecueError, InputError, without_secrets


class _Forwarder(LogHandler):
    def show(self, record: logging.LogRecord) -> None:
        _send(self.stream, log=[record.name, record.levelno, self.format(record)])


def _send(channel: TextIO, **message: Any) -> None:
    # The caller may be gone, and the job must still end in good order.
    with suppress(BrokenPipeError):
        print(json.dumps(message), file=channel, flush=True)


def _stop_with_caller(caller: int) -> None:
    """The caller closes this pipe when it is interrupted, and the system does if it is killed."""
    os.read(caller, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    # Whatever libraries and their processes print must stay out of the messages.
    channel = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    threading.Thread(target=_stop_with_caller, args=[sys.stdin.fileno()], daemon=True).start()
    try:
        with logging_to(_Forwarder(channel)):
            _send(channel, result=run_command(sys.argv[1:]).data)
    except (DensecueError, OSError) as error:
        _send(channel, error=without_secrets(str(error)), is_input=isinstance(error, InputError))


if __name__ == "__main__":
    main()
