"""Open a model's bundle, from a folder or from MLflow."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path

from densecue import storage
from densecue.config.recipe import MODEL_URIS
from densecue.errors import InputError
from densecue.files import fingerprint_path
from densecue.inference.bundle import INDEX, Bundle
from densecue.tracking import keep_mlflow_quiet
from densecue.tracking.location import Location


@contextmanager
def opened_bundle(model: str | PathLike[str], output: Path) -> Iterator[Bundle]:
    """The model's bundle. One from MLflow lies in a temporary folder until the block ends."""
    if not str(model).startswith(MODEL_URIS):
        folder = storage.local_path(model)
        if not (storage.fetch(folder) and folder.is_dir()):
            raise InputError(
                f"the model {model} is neither a folder nor a URI such as models:/NAME/1"
            )
        yield Bundle.open(_bundle_within(folder))
        return
    keep_mlflow_quiet()
    from densecue.tracking.registry import download

    scratch = Path(tempfile.mkdtemp(prefix="densecue-model-"))
    try:
        download(str(model), Location.of(output), scratch)
        yield Bundle.open(_bundle_within(scratch))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def cached_bundle(uri: str, output: Path) -> Path:
    """In the cache, where every node finds it, and no later move of an alias changes it."""
    with opened_bundle(uri, output) as bundle:
        folder = output / "cache" / "models" / fingerprint_path(bundle.folder)
        copy = partial(shutil.copytree, bundle.folder, dirs_exist_ok=True)
        return storage.cached(folder, copy)


def _bundle_within(folder: Path) -> Path:
    """The folder itself, or the bundle in an MLflow model's folder, whose code is never run."""
    return next(folder.glob(f"data/*/{INDEX}"), folder / INDEX).parent
