"""Point an embedded store that was copied or moved at the artifacts that came with it.

MLflow records absolute addresses, and has no call that changes them.
"""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from densecue.errors import InputError
from densecue.tracking.location import ARTIFACTS, DATABASE

_ADDRESS_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def relocate(output: Path) -> None:
    """Changes nothing in a store that lies where it was made."""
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
