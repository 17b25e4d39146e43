"""Arguments that several commands share."""

import argparse
import logging
import os
from pathlib import Path
from typing import get_args

from densecue import storage
from densecue.errors import InputError
from densecue.schema import ScoringTokenizer

logger = logging.getLogger(__name__)


def add_settings(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help=f"such as {example}")


def add_tokenizer(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tokenizer",
        choices=get_args(ScoringTokenizer),
        default="nltk",
        help="stanford is the reference scorers' own and needs Java (default: %(default)s)",
    )


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output",
        default="runs",
        metavar="DIR",
        help="the folder or s3://BUCKET/PREFIX for everything that is written (default: runs)",
    )


def output_path(args: argparse.Namespace) -> Path:
    output = storage.local_path(args.output)
    if not output.is_absolute() and "working_dir_files" in Path.cwd().parts:
        output = Path.home() / "densecue" / output
        logger.info("Ray deletes a job's working directory, so the output goes to %s", output)
    return output.resolve()


def require_local_output(args: argparse.Namespace, what: str) -> None:
    if storage.is_remote(storage.local_path(args.output)):
        raise InputError(f"{what} go to a folder, so --output cannot be on s3:// here")


def output_folder(args: argparse.Namespace) -> Path:
    """The output folder, made and known to be writable."""
    output = output_path(args)
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot use {output} as --output: {error.strerror}") from None
    if not os.access(output, os.W_OK):
        raise InputError(f"cannot use {output} as --output: it is not writable")
    return output
