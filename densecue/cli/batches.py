"""Flags of the commands that work through many files."""

import argparse


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workers",
        type=int,
        metavar="N",
        help="Ray Data actors, or 0 for no Ray (default: none for a few files, else what fits)",
    )


def add_windows(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-windows",
        dest="windows",
        action="store_false",
        help="see each video whole, even one far longer than the training ones",
    )
