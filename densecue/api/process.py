"""Call a function of `jobs` in a process of its own.

A job starts Ray, handles signals and sets variables and log levels. Kept apart, none of that can
touch the caller's, and a notebook can run any number of jobs.
"""

import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from logging.handlers import QueueHandler
from typing import Any, ParamSpec, TypeVar, cast

from densecue.errors import DensecueError, InputError, without_secrets
from densecue.progress import printable
from densecue.tracking import keep_mlflow_quiet
from densecue.tracking.provenance import started_by

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_LAST_LINES = 30


def call(
    job: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Result:
    """The job's result. Its log goes to the caller's `densecue` loggers."""
    request, outcome = pickle.dumps(partial(job, *args, **kwargs)), None
    with (
        tempfile.TemporaryFile("w+", errors="replace") as printed,
        subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import answer; answer()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=printed,
            env=_environment(),
            # Ctrl-C then reaches it once, through its standard input, and not twice.
            start_new_session=True,
        ) as process,
    ):
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            with suppress(BrokenPipeError, EOFError, pickle.UnpicklingError):  # It has died.
                process.stdin.write(request)
                process.stdin.flush()
                while isinstance(message := pickle.load(process.stdout), logging.LogRecord):
                    logging.getLogger(message.name).log(
                        message.levelno, "%s", printable(message.msg)
                    )
                outcome = message
            process.wait()
        finally:
            process.communicate()
        printed.seek(0)
        last_lines = printed.read().splitlines()[-_LAST_LINES:]
    if outcome is None:
        heading = f"densecue.{job.__name__} ended with the code {process.returncode}:"
        raise DensecueError("\n".join([heading, *last_lines]))
    if isinstance(outcome, DensecueError):
        raise outcome
    result: Result = outcome
    return result


def _environment() -> dict[str, str]:
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    # Looked up and not imported: only a caller that has Ray running is of interest.
    ray = sys.modules.get("ray")
    if ray and ray.is_initialized():
        variables.setdefault("RAY_ADDRESS", ray.get_runtime_context().gcs_address)
    return variables


class _Channel:
    """Standard output, kept from whatever libraries and their processes print."""

    def __init__(self) -> None:
        self._stream = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def put_nowait(self, message: Any) -> None:
        # The caller may be gone, and the job must still end in good order.
        with suppress(BrokenPipeError):
            self._stream.write(pickle.dumps(message))
            self._stream.flush()


def _stop_with_caller() -> None:
    """The caller closes this pipe when it is interrupted, and the system does if it is killed."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def answer() -> None:
    """The job's side of `call`."""
    channel, logger = _Channel(), logging.getLogger("densecue")
    logger.handlers, logger.propagate = [QueueHandler(cast(Any, channel))], False
    logger.setLevel(logging.INFO)
    keep_mlflow_quiet()
    job = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_stop_with_caller, daemon=True).start()
    try:
        with started_by([f"densecue.{job.func.__name__}", *map(str, job.args)]):
            channel.put_nowait(job())
    except (DensecueError, OSError) as error:
        kind = InputError if isinstance(error, InputError) else DensecueError
        channel.put_nowait(kind(without_secrets(str(error))))
