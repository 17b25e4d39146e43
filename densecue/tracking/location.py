"""Where runs are recorded, where they came from, and the UI's login. It needs no MLflow."""

import getpass
import os
import re
import secrets
import shlex
import shutil
import sqlite3
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit
from urllib.request import url2pathname

from densecue import storage
from densecue.errors import InputError, without_secrets

DATABASE = "mlflow.db"
ARTIFACTS = "artifacts"
PORT = 5000
USER = "admin"
_PASSWORD_VARIABLE = "MLFLOW_AUTH_ADMIN_PASSWORD"
_SHORTEST_PASSWORD = 12
_ADDRESS_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)

_command: ContextVar[str | None] = ContextVar("command", default=None)


@dataclass(frozen=True)
class Location:
    uri: str
    output: Path
    is_embedded: bool

    @classmethod
    def of(cls, output: Path) -> "Location":
        uri = os.environ.get("MLFLOW_TRACKING_URI")
        embedded = f"sqlite:///{quote(str(output.resolve() / DATABASE))}"
        return cls(uri or embedded, output.resolve(), is_embedded=not uri)

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    @property
    def is_in_output(self) -> bool:
        """Whether this is the output folder's own store, even if MLFLOW_TRACKING_URI names it."""
        file = unquote(self.uri.removeprefix("sqlite:///"))
        return (
            self.uri.startswith("sqlite:///")
            and Path(file).resolve() == (self.output / DATABASE).resolve()
        )

    @property
    def shown(self) -> str:
        """The URI without credentials."""
        return re.sub(r"//[^/]*@", "//", self.uri).partition("?")[0]

    def require_existing(self) -> None:
        """Opening a missing SQLite store would make an empty one, and hide the mistake."""
        if self.is_embedded and not (self.output / DATABASE).is_file():
            raise InputError(
                f"there is no {DATABASE} in {self.output}. Name the folder of your runs with "
                "--output, or set MLFLOW_TRACKING_URI."
            )

    def how_to_view(self) -> str:
        if self.is_server:
            return self.shown
        return f"densecue ui --output {shlex.quote(storage.address(self.output))}"

    def server_command(self, port: int, login: bool = True) -> list[str]:
        """MLflow's own server on this store, reachable from this machine only."""
        options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
        options += ["--app-name", "basic-auth"] if login else []
        return [sys.executable, "-m", "mlflow", "server", *options]

    def server_environment(self) -> dict[str, str]:
        # The URI may hold a password, which any user could read in a command line.
        return {
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            **os.environ,
            "MLFLOW_BACKEND_STORE_URI": self.uri,
        }


@dataclass(frozen=True)
class Login:
    environment: dict[str, str]
    """For MLflow's server."""
    shown_password: str


def new_login(folder: Path) -> Login:
    """`folder` is emptied, and receives the table of users, so that no earlier password holds."""
    given = os.environ.get(_PASSWORD_VARIABLE)
    if given and len(given) < _SHORTEST_PASSWORD:
        raise InputError(f"{_PASSWORD_VARIABLE} needs {_SHORTEST_PASSWORD} characters or more")
    password = given or secrets.token_urlsafe(16)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700, parents=True)
    # In the file, a percent sign would begin a reference to another setting.
    users = quote(str(folder / "users.db")).replace("%", "%%")
    settings = folder / "auth.ini"
    settings.write_text(
        f"[mlflow]\ndefault_permission = NO_PERMISSIONS\ndatabase_uri = sqlite:///{users}\n"
        # Otherwise each of a page's many requests waits for a slow password hash.
        "auth_cache_ttl_seconds = 600\n"
    )
    environment = {
        "MLFLOW_AUTH_CONFIG_PATH": str(settings),
        "MLFLOW_AUTH_ADMIN_USERNAME": USER,
        _PASSWORD_VARIABLE: password,
        "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(32),
    }
    return Login(environment, f"the password in {_PASSWORD_VARIABLE}" if given else password)


def relocate(output: Path) -> None:
    """Point a store that was moved at the artifacts beside it.

    MLflow records absolute addresses, and has no call that changes them.
    """
    path = output / DATABASE
    if not path.is_file():
        return
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database, database:
            if not database.execute("PRAGMA table_info(experiments)").fetchall():
                return  # MLflow has yet to fill it.
            found = database.execute("SELECT name, artifact_location FROM experiments").fetchall()
            for name, old in found:
                if new := _new_address(name, old or "", output):
                    _replace(database, old, new)
    except sqlite3.Error as error:
        raise InputError(f"cannot point {path} at the artifacts beside it: {error}") from None


def _replace(database: sqlite3.Connection, old: str, new: str) -> None:
    for table, column in _ADDRESS_COLUMNS:
        database.execute(
            f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
            f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
            {"old": old, "new": new},
        )


def _new_address(experiment: str, address: str, output: Path) -> str | None:
    parts = urlsplit(address)
    old = Path(url2pathname(parts.path))
    new = output / ARTIFACTS / old.name
    is_ours = old.parent.name == ARTIFACTS and experiment in (old.name, f"{old.name} (synthetic)")
    if parts.scheme != "file" or not is_ours or old == new:
        return None
    # Another output folder may have used this store, through MLFLOW_TRACKING_URI.
    is_a_guest = os.path.exists(old) and not os.path.exists(old.parents[1] / DATABASE)
    return None if is_a_guest and not new.exists() else new.as_uri()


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
