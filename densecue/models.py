"""Load a trained model from a folder or from MLflow."""

import weakref
from collections.abc import Mapping
from contextlib import ExitStack
from os import PathLike
from typing import Any

from densecue import storage
from densecue.inference.captioner import Captioner
from densecue.tracking.fetching import opened_bundle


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
