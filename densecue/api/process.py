"""Run a command in a process of its own.

A job starts Ray, handles signals and sets variables and log levels. Kept apart, none of that can
touch the caller's, and a notebook can run any number of jobs.
"""

import json
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from densecue.errors import DensecueError, InputError

_LAST_LINES = 30
_USAGE_ERROR = 2


def command_line(
    command: str, subject: Any, settings: Mapping[str, Any] | None, flags: Mapping[str, Any]
) -> list[str]:
    if not isinstance(settings, Mapping | None):
        raise InputError(f"settings must be a dict of dotted names and values, not {settings!r}")
    words = [command]
    for name, value in flags.items():
        if value is True:
            words.append(f"--{name}")
        elif isinstance(value, list | tuple):
            words += [f"--{name}", *map(str, value)]
        elif value is not None and value is not False:
            words.append(f"--{name}={value}")
    pairs = (settings or {}).items()
    values = [f"{k}={json.dumps(v, ensure_ascii=False, default=_plain)}" for k, v in pairs]
    # The flags go last, since one that takes a list would swallow what follows it.
    return [words[0], os.fspath(subject), *values, *words[1:]]


def _plain(value: Any) -> Any:
    """A path, or one of NumPy's numbers or arrays."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise InputError(f"a setting cannot be {value!r}")


def run(words: Sequence[str]) -> Any:
    """What the command prints with `--json`. Its log goes to the caller's `densecue` loggers."""
    outcome: dict[str, Any] = {}
    with (
        tempfile.TemporaryFile("w+", errors="replace") as printed,
        subprocess.Popen(
            [sys.executable, "-P", "-m", "densecue.cli.piped", *words],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=printed,
            env=_environment(),
            text=True,
            # Ctrl-C then reaches it once, through its standard input, and not twice.
            start_new_session=True,
        ) as process,
    ):
        assert process.stdout is not None
        try:
            for message in map(json.loads, process.stdout):
                if "log" in message:
                    name, level, text = message["log"]
                    logging.getLogger(name).log(level, "%s", text)
                else:
                    outcome = message
            process.wait()
        finally:
            process.communicate()
        printed.seek(0)
        last_lines = printed.read().splitlines()[-_LAST_LINES:]
    if "result" in outcome:
        return outcome["result"]
    if "error" in outcome:
        raise (InputError if outcome["is_input"] else DensecueError)(outcome["error"])
    if process.returncode == _USAGE_ERROR:
        raise InputError(last_lines[-1])
    heading = f"densecue {words[0]} ended with the code {process.returncode}:"
    raise DensecueError("\n".join([heading, *last_lines]))


def _environment() -> dict[str, str]:
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    # Looked up and not imported: only a caller that has Ray running is of interest.
    ray = sys.modules.get("ray")
    if ray and ray.is_initialized():
        variables.setdefault("RAY_ADDRESS", ray.get_runtime_context().gcs_address)
    return variables
