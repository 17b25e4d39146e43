"""Where a job's files live: a folder that the nodes share, `s3://` or `gs://`.

All code works on local paths. For a bucket, each node has a mirror of the parts that it needs, and
a path within the mirror names its object. On any other path, `publish` and `fetch` copy nothing.
`claim` keeps a second writer out of a folder, and `cached` builds one once, with checksums.
"""

import json
import logging
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import pairwise
from pathlib import Path

from filelock import FileLock, Timeout

from densecue.errors import DamageError, HaltError, InputError
from densecue.files import (
    atomic_file,
    atomic_folder,
    fingerprint_path,
    read_json,
    user_path,
    write_json,
)
from densecue.storage.bucket import SCHEMES, Lease, RemoteObject

logger = logging.getLogger(__name__)

CHECKSUMS = ".checksums.json"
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


def output_path(output: str | os.PathLike[str]) -> Path:
    path = local_path(output)
    if not path.is_absolute() and "working_dir_files" in Path.cwd().parts:
        path = Path.home() / "densecue" / path
        logger.info("Ray deletes a job's working directory, so the output goes to %s", path)
    return path.resolve()


def output_folder(output: str | os.PathLike[str]) -> Path:
    """The output folder, made and known to be writable."""
    path = output_path(output)
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot use {path} as --output: {error.strerror}") from None
    if not os.access(path, os.W_OK):
        raise InputError(f"cannot use {path} as --output: it is not writable")
    return path


def require_local(output: str | os.PathLike[str], what: str) -> None:
    if is_remote(local_path(output)):
        raise InputError(f"{what} go to a folder, so --output cannot be in a bucket here")


def require_claimable(folder: Path) -> None:
    if (remote := remote_of(folder)) and remote.scheme != "s3":
        raise InputError(
            f"a job cannot write to {remote}, since it could not keep a second job out. "
            "Give --output a folder or s3://BUCKET/PREFIX."
        )


@contextmanager
def claim(folder: Path, wait: bool = False) -> Iterator[Callable[[], None]]:
    """Hold `folder`. Yields a check to make before each write, which fails if the hold was lost."""
    require_claimable(folder)
    lock = folder.with_name(f".{folder.name}.claim")
    busy = InputError(
        f"another process is writing to {address(folder)}. Stop it first, or choose another --name."
    )
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(lock, timeout=-1 if wait else 0, thread_local=False))
        except Timeout:
            raise busy from None
        if not (remote := remote_of(lock)):
            yield lambda: None
            return
        lease = Lease(remote)
        while not lease.take():
            if not wait:
                raise busy
        stack.callback(lease.release)
        yield lease.check


def _write_checksums(folder: Path) -> None:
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


def cached(
    folder: Path,
    build: Callable[[Path], object],
    find_damage: Callable[[Path], str | None] = find_damage,
) -> Path:
    """A folder that is named after its content, which `build` fills unless someone already has."""
    with FileLock(folder.with_name(f".{folder.name}.lock")):
        is_published = fetch(folder)
        if folder.exists() and (damage := find_damage(folder)):
            logger.warning("%s is damaged (%s), and is built again", folder, damage)
            remove(folder)
        if not folder.exists():
            with atomic_folder(folder) as scratch:
                build(scratch)
                _write_checksums(scratch)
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
