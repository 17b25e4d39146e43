"""`densecue import`."""

import argparse
import shlex

from densecue.cli import arguments
from densecue.cli.terminal import Result
from densecue.config.catalog import parse_overrides

EXAMPLES = """
densecue import vid2seq_htmchaptersyoucook.pth --to vid2seq
densecue caption film.mp4 --model vid2seq
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a .pth file in the layout of Vid2Seq's releases")
    arguments.add_settings(parser, "dataset=vitt or prepare.text.t5=FOLDER")
    parser.add_argument("--to", required=True, metavar="FOLDER", help="the new bundle")


def run(args: argparse.Namespace) -> Result:
    from densecue.jobs.train_job import import_checkpoint

    bundle = import_checkpoint(args.checkpoint, parse_overrides(args.settings), args.to)
    folder, features = bundle.folder, bundle.features
    lines = [
        f"Bundle: {folder}",
        f"It takes features of {features['encoder']} at {features['fps']} fps, and speech.",
        f"Next: densecue caption VIDEO --model {shlex.quote(str(folder))}",
    ]
    return Result({"bundle": str(folder), "features": features}, "\n".join(lines))
