"""Copy files and folders between a node's mirror and a bucket."""

import json
import os
import re
import shutil
import uuid
from itertools import pairwise
from pathlib import Path

from filelock import FileLock

from densecue.errors import HaltError, InputError
from densecue.files import atomic_file, atomic_folder, user_path
from densecue.storage.bucket import SCHEMES, RemoteObject

_MIRRORS = {scheme: ("densecue", f"{scheme}-mirror") for scheme in SCHEMES}
# A bucket has no folders. This object lists one's files and comes last, so none is seen in part.
_LISTING = ".whole"


def local_path(name: str | os.PathLike[str]) -> Path:
    """The path as given, or for an address in a bucket its place in this node's mirror."""
    text = os.fspath(name)
    scheme, is_url, rest = text.partition("://")
    if not is_url:
        return user_path(text)
    if scheme not in SCHEMES:
        raise InputError(
            f"{scheme}:// is not supported: give a folder, s3://BUCKET/PREFIX or gs://BUCKET/PREFIX"
        )
    parts = rest.strip("/").split("/")
    if not re.fullmatch(r"[\w.-]+", parts[0]) or {"", ".", ".."} & set(parts) or "?" in rest:
        # The address is not repeated: it may hold a key.
        raise InputError(f"expected {scheme}://BUCKET/PREFIX. Keys belong in the environment.")
    return _mirror(scheme).joinpath(*parts)


def _mirror(scheme: str) -> Path:
    return user_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").joinpath(*_MIRRORS[scheme])


def remote_of(path: Path) -> RemoteObject | None:
    for index, pair in enumerate(pairwise(path.parts[:-1])):
        for scheme, mirror in _MIRRORS.items():
            if pair == mirror:
                bucket, *key = path.parts[index + 2 :]
                return RemoteObject(scheme, bucket, "/".join(key))
    return None


def is_remote(path: Path) -> bool:
    return remote_of(path) is not None


def address(path: Path) -> str:
    """The name to show a user."""
    return str(remote_of(path) or path)


def with_addresses(message: str) -> str:
    """With each path in a mirror as the address that the user knows."""
    for scheme in SCHEMES:
        message = message.replace(f"{_mirror(scheme)}{os.sep}", f"{scheme}://")
    return message


def _stamp(path: Path) -> Path:
    """Holds the version of the object that `path` is a copy of."""
    return path.with_name(f".{path.name}.version")


def _lock(path: Path) -> FileLock:
    return FileLock(path.with_name(f".{path.name}.copying"))


def publish(path: Path) -> None:
    """Make a finished file or folder visible to the other nodes."""
    if not (remote := remote_of(path)):
        return
    with _lock(path):
        _stamp(path).unlink(missing_ok=True)
        if path.is_dir():
            files = sorted(str(f.relative_to(path)) for f in path.rglob("*") if f.is_file())
            for name in files:
                (remote / name).upload(path / name)
            remote /= _LISTING
            remote.write(json.dumps({"files": files, "id": uuid.uuid4().hex}).encode())
        else:
            remote.upload(path)
        _stamp(path).write_text(remote.version() or "")


def fetch(path: Path) -> bool:
    """Bring this node's copy of a file or folder up to date. Returns whether there is one."""
    if not (remote := remote_of(path)):
        return os.path.exists(path)
    with _lock(path):
        listing = (remote / _LISTING).read()
        version = listing[1] if listing else remote.version()
        if version is None:
            return False
        if path.exists() and _stamp(path).is_file() and _stamp(path).read_text() == version:
            return True
        files = _listed_files(remote, listing[0]) if listing else []
        if files is None:
            # The folder now counts as unwritten, so that a cache is published or built again.
            (remote / _LISTING).delete()
            return False
        _remove_here(path)
        if listing:
            with atomic_folder(path) as scratch:
                for name in files:
                    if not (scratch / name).resolve().is_relative_to(scratch.resolve()):
                        raise InputError(f"{remote / _LISTING} is damaged: it lists {name}")
                    (remote / name).download(scratch / name)
        else:
            with atomic_file(path) as scratch:
                remote.download(scratch)
        _stamp(path).write_text(version)
    return True


def _listed_files(folder: RemoteObject, listing: bytes) -> list[str] | None:
    """None if the listing cannot be read, or names an object that is gone."""
    try:
        files = list(json.loads(listing)["files"])
    except (KeyError, TypeError, ValueError):
        return None
    return files if set(files) <= set(folder.below()) else None


def require(path: Path) -> Path:
    """Fetch what another node has written. A node that joined late has not been checked."""
    if not fetch(path):
        raise HaltError(
            f"the node {os.uname().nodename} does not see {address(path)}. If a shard or a cache "
            "was deleted, repeat the command to have it rebuilt. On a cluster, give --output a "
            "folder that every node mounts at the same path, or s3://BUCKET/PREFIX."
        )
    return path


def write(path: Path, content: str | bytes) -> None:
    with atomic_file(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)
    publish(path)


def names(folder: Path) -> set[str]:
    """What lies directly in a folder."""
    if remote := remote_of(folder):
        return {key.partition("/")[0] for key in remote.below()}
    return {path.name for path in folder.glob("*")}


def remove(path: Path) -> None:
    if remote := remote_of(path):
        for key in sorted(remote.below(), key=lambda key: key != _LISTING):
            (remote / key).delete()
        remote.delete()
    _remove_here(path)


def _remove_here(path: Path) -> None:
    _stamp(path).unlink(missing_ok=True)
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
