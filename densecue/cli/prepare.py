"""`densecue prepare`."""

import argparse

from densecue.cli import arguments
from densecue.cli.result import Result
from densecue.config.card import load_card
from densecue.config.catalog import parse_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("card", help="a data set's name, or the path of its card")
    arguments.add_settings(parser, "dataset.root=FOLDER")
    arguments.add_output(parser)


def run(args: argparse.Namespace) -> Result:
    from densecue.data.prepare import prepare_shards

    overrides = parse_overrides(args.settings)
    card = load_card(args.card, {k.removeprefix("dataset."): v for k, v in overrides.items()})
    shards = prepare_shards(card, arguments.output_folder(args))
    data = {"folder": str(shards.folder), **shards.manifest}
    return Result(data, f"{shards.describe()}\nShards: {shards.folder}")
