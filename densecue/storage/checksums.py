"""Tell whether a stored folder still holds what was written to it."""

from functools import cache
from pathlib import Path

from densecue.files import fingerprint_path, read_json, write_json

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
