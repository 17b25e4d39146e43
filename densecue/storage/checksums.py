"""Tell whether a stored folder still holds what was written to it."""

import json
from pathlib import Path

from densecue.errors import InputError
from densecue.files import fingerprint_path, read_json, write_json

CHECKSUMS = ".checksums.json"


def write_checksums(folder: Path) -> None:
    write_json(
        folder / CHECKSUMS, {name: fingerprint_path(folder / name) for name in _files(folder)}
    )


def has_checksums(folder: Path) -> bool:
    return (folder / CHECKSUMS).exists()


def find_damage(folder: Path) -> str | None:
    """What is wrong with the folder's files on this node, if anything."""
    if not has_checksums(folder):
        return _unreadable_file(folder)
    try:
        expected = dict(read_json(folder / CHECKSUMS))
    except (TypeError, ValueError):
        return f"{CHECKSUMS} cannot be read"
    for name, checksum in expected.items():
        if not (folder / name).is_file():
            return f"{name} is missing"
        try:
            if fingerprint_path(folder / name) != checksum:
                return f"{name} has changed"
        except InputError:
            return f"{name} cannot be read"
    return None


def _files(folder: Path) -> list[str]:
    """Without hidden files, such as locks, but with the checksums of the folders within."""
    names = (file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    return sorted(
        str(name)
        for name in names
        if name != Path(CHECKSUMS)
        and not any(part.startswith(".") and part != CHECKSUMS for part in name.parts)
    )


def _unreadable_file(folder: Path) -> str | None:
    """Without checksums, only what each file's own format reveals can be known."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    from safetensors import SafetensorError, safe_open

    names = _files(folder)
    for name in names:
        path = folder / name
        try:
            if path.suffix == ".json":
                json.loads(path.read_bytes())
            elif path.suffix == ".safetensors":
                safe_open(path, "numpy")
            elif path.suffix == ".parquet":
                with pq.ParquetFile(path, page_checksum_verification=True) as file:
                    file.read(use_threads=False)
        except (OSError, ValueError, pa.ArrowException, SafetensorError):
            return f"{name} cannot be read"
    return None if names else "it is empty"
