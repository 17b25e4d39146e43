"""`densecue import`."""

import argparse
import shlex

from densecue.cli import arguments
from densecue.cli.result import Result
from densecue.config.catalog import parse_overrides
from densecue.errors import InputError
from densecue.families import load_recipe
from densecue.files import user_path

EXAMPLES = """
densecue import vid2seq_htmchaptersyoucook.pth --to vid2seq
densecue caption film.mp4 --model vid2seq
"""
_RECIPE = "sali4vid-youcook2-stage1"
_AS_RELEASED = {"model.mask_padding": False}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a .pth file in the layout of Vid2Seq's releases")
    arguments.add_settings(parser, "dataset=vitt or prepare.text.t5=FOLDER")
    parser.add_argument("--to", required=True, metavar="FOLDER", help="the new bundle")


def run(args: argparse.Namespace) -> Result:
    checkpoint, folder = user_path(args.checkpoint), user_path(args.to).absolute()
    if not checkpoint.is_file():
        raise InputError(f"the checkpoint {checkpoint} does not exist")
    if folder.exists():
        raise InputError(f"{folder} exists already. Give --to a new folder.")
    recipe = load_recipe(_RECIPE, _AS_RELEASED, parse_overrides(args.settings))

    from densecue.jobs.import_job import import_checkpoint

    features = import_checkpoint(checkpoint, recipe, folder).features
    lines = [
        f"Bundle: {folder}",
        f"It takes features of {features['encoder']} at {features['fps']} fps, and speech.",
        f"Next: densecue caption VIDEO --model {shlex.quote(str(folder))}",
    ]
    return Result({"bundle": str(folder), "features": features}, "\n".join(lines))
