"""Where runs are recorded: at `MLFLOW_TRACKING_URI`, or else in the output folder."""

import os
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from densecue import storage
from densecue.errors import InputError

DATABASE = "mlflow.db"
ARTIFACTS = "artifacts"
PORT = 5000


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
