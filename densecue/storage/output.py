"""The folder, or the bucket's mirror, that a command writes to."""

import logging
import os
from pathlib import Path

from densecue.errors import InputError
from densecue.storage.mirror import is_remote, local_path

logger = logging.getLogger(__name__)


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
