"""The folder of a job that was given no name."""

import re
from pathlib import Path
from typing import Any

from densecue import storage
from densecue.errors import InputError
from densecue.files import read_versioned
from densecue.runs.identity import default_name, has_generated_words, migrated
from densecue.runs.ledger import FORMAT_VERSION, STATE


def default_folder(output: Path, stem: str, identity: dict[str, Any]) -> Path:
    """Where the same command ran before, or else a new folder."""
    name = default_name(stem, identity)
    if not has_generated_words(identity) or storage.fetch(output / name / STATE):
        return output / name
    # An older job's name depends on the processor that began it, so only its state can tell.
    for other in sorted(storage.names(output)):
        if re.fullmatch(re.escape(stem) + r"-[0-9a-f]{8}", other):
            stored = _stored_identity(output / other / STATE)
            if default_name(stem, migrated(stored, identity)) == name:
                return output / other
    return output / name


def _stored_identity(path: Path) -> dict[str, Any]:
    """Empty if it cannot be read: another job's damage must not stop this one."""
    if not storage.fetch(path):
        return {}
    try:
        return dict(read_versioned(path, "job state", FORMAT_VERSION).get("identity", {}))
    except InputError:
        return {}
