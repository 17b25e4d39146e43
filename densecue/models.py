"""Load a trained model from a folder or from MLflow."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from densecue import storage
from densecue.errors import InputError
from densecue.inference.bundle import INDEX, Bundle
from densecue.inference.captioner import Captioner
from densecue.tracking import keep_mlflow_quiet
from densecue.tracking.location import Location


def load(
    model: str | PathLike[str],
    *,
    output: str | PathLike[str] = "runs",
    device: str | None = None,
    settings: Mapping[str, Any] | None = None,
    precision: str | None = None,
) -> Captioner:
    """Load a bundle folder, or an MLflow URI such as `models:/mccl-youcook2@champion`.

    A URI is looked up at `MLFLOW_TRACKING_URI`, or else in the store of the `output` folder.
    `settings` change the decoding, as in `{"decoding.method": "consensus"}`.
    `precision` is `fp32`, `bf16` or `auto`, which is bf16 on a GPU that has it and else fp32. By
    default it is the one that the model was validated with.
    """
    with ExitStack() as stack:
        bundle = stack.enter_context(opened_bundle(model, storage.local_path(output)))
        captioner = Captioner(bundle.with_decoding(settings or {}), device, precision)
        # Assets are read on first use, so the files must last as long as the captioner.
        weakref.finalize(captioner, stack.pop_all().close)
    return captioner


@contextmanager
def opened_bundle(model: str | PathLike[str], output: Path) -> Iterator[Bundle]:
    """The model's bundle. One from MLflow lies in a temporary folder until the block ends."""
    if not str(model).startswith(("models:/", "runs:/")):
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


def _bundle_within(folder: Path) -> Path:
    """The folder itself, or the bundle in an MLflow model's folder, whose code is never run."""
    return next(folder.glob(f"data/*/{INDEX}"), folder / INDEX).parent
