"""`densecue promote`."""

import argparse
from dataclasses import asdict

from densecue.cli import arguments
from densecue.cli.terminal import Result
from densecue.jobs.status_job import promote

EXAMPLES = """
densecue promote models:/mccl-youcook2/3
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="URI", help="a version: models:/NAME/NUMBER")
    arguments.add_output(parser)


def run(args: argparse.Namespace) -> Result:
    moved = promote(args.model, args.output)
    text = f"models:/{moved.name}@champion is now version {moved.version}, until the next promote."
    if moved.previous not in (None, moved.version):
        text += f" It was version {moved.previous}."
    return Result(asdict(moved), text)
