"""`densecue promote`."""

import argparse

from densecue.cli import arguments
from densecue.cli.result import Result
from densecue.tracking.location import Location

EXAMPLES = """
densecue promote models:/mccl-youcook2/3
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="URI", help="a version: models:/NAME/NUMBER")
    arguments.add_output(parser)


def run(args: argparse.Namespace) -> Result:
    from densecue.tracking.registry import promote

    model, before = promote(args.model, Location.of(arguments.output_path(args)))
    text = f"models:/{model.name}@champion is now version {model.version}."
    if before not in (None, model.version):
        text += f" It was version {before}."
    return Result({"name": model.name, "version": model.version, "previous": before}, text)
