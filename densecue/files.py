"""Atomic writes, versioned JSON and content hashes."""

import hashlib
import json
import os
import shutil
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from densecue.errors import InputError

_PIECE_BYTES = 2**20


def user_path(name: str | os.PathLike[str]) -> Path:
    """With `~` expanded. Unlike `Path.expanduser`, a name such as `~data` is no error."""
    return Path(os.path.expanduser(name))


def _scratch_beside(path: Path) -> Path:
    # A rename is atomic only within one file system.
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def _flush(file: Path) -> None:
    # Otherwise a machine that loses power can keep the new name without its content.
    with file.open("rb") as stream:
        os.fsync(stream.fileno())


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a path to write, which replaces `path` only if the block succeeds."""
    scratch = _scratch_beside(path)
    try:
        yield scratch
        _flush(scratch)
        os.replace(scratch, path)
    except OSError as error:
        if error.errno and not error.filename:  # A failed write does not say of which file.
            error.filename = str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a folder to fill, which appears at `path` only if the block succeeds.

    A folder already there is kept: callers name folders by their content, so the loser of a race
    has written the same thing.
    """
    scratch = _scratch_beside(path)
    scratch.mkdir()
    try:
        yield scratch
        for file in filter(Path.is_file, scratch.rglob("*")):
            _flush(file)
        try:
            scratch.rename(path)
        except OSError:
            if not path.is_dir():
                raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_json(path: Path, value: Any) -> None:
    with atomic_file(path) as scratch:
        scratch.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def read_bytes(path: Path, limit: int | None = None) -> bytes:
    try:
        with path.open("rb") as stream:
            if limit is None:
                return stream.read()
            # A pipe states no size, so the reading is bounded too.
            fits = os.fstat(stream.fileno()).st_size <= limit
            # In pieces, since one read sets aside all that it is asked for.
            pieces = iter(partial(stream.read, _PIECE_BYTES), b"")
            content = b"".join(islice(pieces, limit // _PIECE_BYTES + 1)) if fits else b""
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if not fits or len(content) > limit:
        raise InputError(f"{path} is larger than {limit // 2**20:,} MiB, the limit")
    return content


def read_json(path: Path) -> Any:
    """Parse a JSON file in any Unicode encoding."""
    return parse_json(read_bytes(path), str(path))


def parse_json(content: str | bytes, subject: str) -> Any:
    """A repeated key is an error, not a lost value."""

    def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = dict(pairs)
        if len(mapping) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise InputError(f"{subject}: the key {key!r} appears twice")
        return mapping

    try:
        return json.loads(content, object_pairs_hook=unique_keys)
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(
            f"{subject} is not Unicode text (byte {error.start}); save it as UTF-8"
        ) from None
    except RecursionError:
        raise InputError(f"{subject} is nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{subject} is not valid JSON: {error}") from None


def read_arrays(path: Path) -> dict[str, Any]:
    """The NumPy arrays of a safetensors file."""
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    from safetensors.numpy import save

    # safetensors writes memory as it lies, and its own `save_file` makes files private.
    with atomic_file(path) as scratch:
        scratch.write_bytes(save({name: array.copy("C") for name, array in arrays.items()}))


def read_versioned(path: Path, kind: str, newest: int) -> dict[str, Any]:
    """Read the JSON index of something that densecue stored, if this release understands it."""
    content = read_json(path)
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} is not a densecue {kind}: it has no format_version")
    if version > newest:
        raise InputError(
            f"{path} is a {kind} of format {version}, and this densecue reads up to {newest}. "
            "Upgrade densecue."
        )
    return dict(content)


def fingerprint(value: Any) -> str:
    """A short, stable hash of JSON-like data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def fingerprint_path(path: Path) -> str:
    """A short hash of the content of a file, or of every file under a folder."""
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.is_file())
        return fingerprint([(str(f.relative_to(path)), fingerprint_path(f)) for f in files])
    try:
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()[:16]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
