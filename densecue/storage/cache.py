"""Folders that are built once, checked before each use, and built again if they are damaged."""

import logging
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from densecue.errors import DamageError
from densecue.files import atomic_folder
from densecue.storage.checksums import find_damage, write_checksums
from densecue.storage.mirror import fetch, is_remote, publish, remove

logger = logging.getLogger(__name__)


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
