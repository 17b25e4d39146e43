"""MLflow's own login for the UI, with one user whose password lasts as long as the server."""

import os
import secrets
import shutil
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from densecue.errors import InputError

USER = "admin"
_PASSWORD_VARIABLE = "MLFLOW_AUTH_ADMIN_PASSWORD"
_SHORTEST_PASSWORD = 12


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
