"""Where a run came from: its command, its user, and the commit of the working directory."""

import getpass
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from densecue.errors import without_secrets

_command: ContextVar[str | None] = ContextVar("command", default=None)


@contextmanager
def started_by(command: Sequence[str]) -> Iterator[None]:
    token = _command.set(without_secrets(shlex.join(command)))
    try:
        yield
    finally:
        _command.reset(token)


def source_tags() -> dict[str, str]:
    """Those that start with `mlflow.` fill the columns of MLflow's table."""
    tags = {}
    if command := _command.get():
        # MLflow shows only what follows a name's last slash.
        name = " ".join(command.split()[:2])
        tags = {"command": command, "mlflow.source.name": name, "mlflow.source.type": "LOCAL"}
    with suppress(KeyError, OSError):  # A container's user may have no name.
        tags["mlflow.user"] = getpass.getuser()
    with suppress(OSError, subprocess.CalledProcessError):
        tags["mlflow.source.git.commit"] = _git("rev-parse", "HEAD")
        is_dirty = bool(_git("status", "--porcelain", "--untracked-files=no"))
        tags["mlflow.source.git.dirty"] = str(is_dirty).lower()
    return tags


def _git(*arguments: str) -> str:
    command = ["git", "--no-optional-locks", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
