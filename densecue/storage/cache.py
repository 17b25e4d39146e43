"""Folders that are built once, checked against their checksums, and rebuilt if damaged."""

import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path

from filelock import FileLock

from densecue.errors import DamageError
from densecue.files import atomic_folder, fingerprint_path, read_json, write_json
from densecue.storage.mirror import fetch, is_remote, publish, remove

logger = logging.getLogger(__name__)

CHECKSUMS = ".checksums.json"


def write_checksums(folder: Path) -> None:
    """Of all but hidden files, such as locks. The checksums of the folders within count."""
    names = sorted(file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    checksums = {
        str(name): fingerprint_path(folder / name)
        for name in names
        if name != Path(CHECKSUMS)
        and not any(part.startswith(".") and part != CHECKSUMS for part in name.parts)
    }
    write_json(folder / CHECKSUMS, checksums)


def find_damage(folder: Path) -> str | None:
    """What is wrong with the folder's files on this node, if anything."""
    try:
        expected = dict(read_json(folder / CHECKSUMS))
    except (TypeError, ValueError):
        return "its checksums are missing or cannot be read"
    for name, checksum in expected.items():
        file = folder / name
        if not file.is_file():
            return f"{name} is missing"
        if _checksum(file, file.stat().st_ctime_ns) != checksum:
            return f"{name} has changed"
    return None


@cache
def _checksum(file: Path, last_change: int) -> str:
    """A process reads a file through once, and again only after something has written to it."""
    return fingerprint_path(file)


def cached(folder: Path, build: Callable[[Path], object]) -> Path:
    """A folder that is named after its content, which `build` fills unless someone already has."""
    with FileLock(folder.with_name(f".{folder.name}.lock")):
        is_published = fetch(folder)
        if folder.exists() and (damage := find_damage(folder)):
            logger.warning("%s is damaged (%s), and is built again", folder, damage)
            remove(folder)
        if not folder.exists():
            with atomic_folder(folder) as scratch:
                build(scratch)
                write_checksums(scratch)
            is_published = False
        if not is_published:
            publish(folder)
    return folder


def damage_error(folder: Path, damage: str) -> DamageError:
    """The error for a cached folder that is found damaged while it is in use."""
    if is_remote(folder):
        # The driver's copy may be sound, and it would then see no reason to build it again.
        remove(folder)
    return DamageError(f"{folder} is damaged ({damage}). Repeat the command to have it rebuilt.")


def require_undamaged(folder: Path) -> None:
    if damage := find_damage(folder):
        raise damage_error(folder, damage)
