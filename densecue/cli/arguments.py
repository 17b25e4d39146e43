"""Arguments that several commands share."""

import argparse
from typing import Any, get_args

from densecue.config.file_format import Columns, FileFormat, TimeUnit
from densecue.config.recipe import PredictionPrecision
from densecue.errors import InputError
from densecue.schema import ScoringTokenizer


def add_settings(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help=f"such as {example}")


def add_tokenizer(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tokenizer",
        choices=get_args(ScoringTokenizer),
        default="auto",
        help="auto is nltk for English references and else unicode; stanford is the reference "
        "scorers' own and needs Java (default: %(default)s)",
    )


def add_precision(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--precision",
        choices=get_args(PredictionPrecision),
        help="auto is bf16 on a GPU that has it, else fp32 (default: as in validation)",
    )


def add_file_format(parser: argparse.ArgumentParser, title: str, prefix: str = "") -> None:
    add = parser.add_argument_group(f"how to read {title}").add_argument
    add(
        f"--{prefix}column",
        action="append",
        default=[],
        metavar="ROLE=NAME",
        help=f"a column, by name or number; the roles are {', '.join(Columns.model_fields)}."
        " With video=none, the file is one video",
    )
    add(f"--{prefix}time-unit", choices=get_args(TimeUnit), help="of bare numbers")
    add(f"--{prefix}frame-rate", type=float, metavar="FPS", help="for times in frames")
    add(f"--{prefix}encoding", metavar="NAME", help="such as cp1250 (default: detected)")


def file_format_settings(args: argparse.Namespace, prefix: str = "") -> dict[str, Any]:
    """What the flags of `add_file_format` say, as a card would say it."""
    prefix = prefix.replace("-", "_")
    columns: dict[str, str | int] = {}
    for argument in getattr(args, f"{prefix}column"):
        role, _, name = argument.partition("=")
        if role not in Columns.model_fields or not name or role in columns:
            roles = ", ".join(Columns.model_fields)
            raise InputError(f"expected ROLE=NAME at most once for each of {roles}: {argument!r}")
        columns[role] = int(name) if name.isdecimal() else name
    given = {name: getattr(args, prefix + name) for name in ("time_unit", "frame_rate", "encoding")}
    given["columns"] = columns or None
    return {name: value for name, value in given.items() if value is not None}


def file_format(args: argparse.Namespace, prefix: str = "") -> FileFormat:
    return FileFormat.parse(file_format_settings(args, prefix), "the command line")


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output",
        default="runs",
        metavar="DIR",
        help="the folder or s3://BUCKET/PREFIX for everything that is written (default: runs)",
    )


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
