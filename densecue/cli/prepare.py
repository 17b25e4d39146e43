"""`densecue prepare`."""

import argparse

from densecue.cli import arguments
from densecue.cli.terminal import Result
from densecue.config.catalog import parse_overrides
from densecue.config.settings import merge
from densecue.jobs.prepare_job import prepare

EXAMPLES = """
densecue prepare videos --annotations captions.csv
densecue prepare youcook2 dataset.root=/data/youcook2
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("card", help="a data set's name, its card's path, or a folder of videos")
    arguments.add_settings(parser, "dataset.root=FOLDER")
    parser.add_argument(
        "--annotations",
        action="append",
        default=[],
        metavar="FILE",
        help="the events of a folder of videos (default: the one table in it)",
    )
    arguments.add_file_format(parser, "the annotations")
    arguments.add_options(parser)
    arguments.add_output(parser)


def run(args: argparse.Namespace) -> Result:
    settings = parse_overrides(args.settings)
    if flags := arguments.file_format_settings(args):
        settings = merge(settings, {"dataset.annotation_format": flags})
    prepared = prepare(
        args.card, settings, annotations=args.annotations, output=args.output, workers=args.workers
    )
    return Result(prepared.summary, prepared.text)
