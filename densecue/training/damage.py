"""Keep a damaged cache from being used, or from being taken for the fault of a run."""

import errno
import json
import logging
import os
import re
from pathlib import Path

from densecue import storage
from densecue.errors import DamageError, DensecueError, InputError
from densecue.files import fingerprint_path, read_json
from densecue.training.examples import Examples
from densecue.training.job import bundle_damage, clear_run

logger = logging.getLogger(__name__)

_FINISHED = "finished.json"


def record_stage(bundle: Path) -> None:
    record = {"bundle": bundle.name, "checksum": fingerprint_path(bundle)}
    storage.write(bundle.parent / _FINISHED, json.dumps(record))


def finished_stage(folder: Path) -> Path | None:
    """The bundle of a cached stage. A damaged one is removed, to be trained again."""
    if not storage.fetch(folder / _FINISHED):
        return None
    try:
        record = read_json(folder / _FINISHED)
        bundle = folder / record["bundle"]
        damage = bundle_damage(bundle) if storage.fetch(bundle) else "its bundle is missing"
        # Older releases recorded no checksum.
        if not damage and "checksum" in record and record["checksum"] != fingerprint_path(bundle):
            damage = "its bundle has changed"
    except (KeyError, TypeError, InputError):
        damage = f"{_FINISHED} cannot be read"
    if not damage:
        return bundle
    logger.warning("%s is damaged (%s), and is trained again", storage.address(folder), damage)
    storage.remove(folder / _FINISHED)
    clear_run(folder, keep=None)
    return None


def blame_damage(error: DensecueError, output: Path, shards: Path, examples: Examples) -> None:
    """Raise a `DamageError` if a run that ended in `error` had a damaged cache among its inputs."""
    if storage.has_checksums(shards):
        storage.require_undamaged(shards)
    examples.require_undamaged()
    # An older release's cache has no list of its files, so a missing one shows only in use.
    cached_file = re.escape(str(output / "cache")) + r"/(\w+/\w+)/[\w./-]*\w"
    for named in re.finditer(cached_file, str(error)):
        if os.strerror(errno.ENOENT) in str(error) and not os.path.exists(named[0]):
            folder = output / "cache" / named[1]
            storage.remove(folder)
            raise DamageError(
                f"{storage.address(folder)} lacked {Path(named[0]).name}. "
                "Repeat the command to have it rebuilt."
            )
