"""Keep what is damaged from being used, or from being taken for the fault of a run."""

import json
import logging
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from densecue import storage
from densecue.errors import InputError
from densecue.files import fingerprint_path, read_json
from densecue.training.examples import Examples
from densecue.training.job import clear_run

logger = logging.getLogger(__name__)

_FINISHED = "finished.json"


def bundle_damage(folder: Path) -> str | None:
    """Only its assets have checksums, from the cache. The oldest bundles have none at all."""
    assets = folder / "assets"
    try:
        for file in (folder / "bundle.json", *folder.rglob("*.json")):
            json.loads(file.read_bytes())
        for file in (folder / "model.safetensors", *assets.glob("*.safetensors")):
            safe_open(file, "numpy")
    except (OSError, ValueError, SafetensorError):
        return f"{file.relative_to(folder)} cannot be read"
    return storage.find_damage(assets) if (assets / storage.CHECKSUMS).exists() else None


def blame_damage(shards: Path, examples: Path) -> None:
    """Raise a `DamageError` if the inputs of a run that has failed are damaged."""
    storage.require_undamaged(shards)
    if examples.exists():
        Examples(examples).require_undamaged()


def record_stage(bundle: Path) -> None:
    record = {"bundle": bundle.name, "checksum": fingerprint_path(storage.require(bundle))}
    storage.write(bundle.parent / _FINISHED, json.dumps(record))


def finished_stage(folder: Path) -> Path | None:
    """The bundle of a cached stage. A damaged one is removed, to be trained again."""
    if not storage.fetch(folder / _FINISHED):
        return None
    with suppress(KeyError, TypeError, InputError):
        record = read_json(folder / _FINISHED)
        bundle: Path = folder / record["bundle"]
        if storage.fetch(bundle) and fingerprint_path(bundle) == record["checksum"]:
            return bundle
    logger.warning("%s is damaged, and is trained again", folder)
    storage.remove(folder / _FINISHED)
    clear_run(folder, keep=None)
    return None
