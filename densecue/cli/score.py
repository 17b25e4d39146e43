"""`densecue score`."""

import argparse
from pathlib import Path
from typing import get_args

from densecue.cli import arguments
from densecue.cli.terminal import Result
from densecue.schema import METRICS, ScoringProtocol

EXAMPLES = """
densecue score predictions.json --references val.json
densecue score ours.json --references val_1.json val_2.json --compare theirs.json
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "predictions", type=Path, help="a file in the challenge's format, or a table"
    )
    parser.add_argument(
        "--references",
        type=Path,
        nargs="+",
        action="extend",
        required=True,
        metavar="FILE",
        help="one annotation file or several, in any format that inspect reads",
    )
    parser.add_argument(
        "--protocol",
        choices=get_args(ScoringProtocol),
        default="activitynet",
        help="whose scorer to follow (default: %(default)s)",
    )
    arguments.add_tokenizer(parser)
    parser.add_argument(
        "--metrics",
        nargs="+",
        default=METRICS,
        metavar="NAME",
        help=f"compute only these; meteor and soda_c need Java (default: {' '.join(METRICS)})",
    )
    parser.add_argument(
        "--compare",
        type=Path,
        metavar="OTHER",
        help="other predictions: show each difference with a paired bootstrap interval",
    )
    parser.add_argument(
        "--allow",
        action="append",
        default=[],
        metavar="NAME",
        help="score in spite of the check that a refusal names",
    )
    arguments.add_file_format(parser, "the references")
    arguments.add_file_format(parser, "the predictions", "prediction-")


def run(args: argparse.Namespace) -> Result:
    from densecue.jobs.score_job import score_each
    from densecue.metrics.scores import compare

    results = score_each(
        [path for path in (args.predictions, args.compare) if path is not None],
        args.references,
        args.protocol,
        args.metrics,
        args.tokenizer,
        args.allow,
        arguments.file_format(args, "prediction-"),
        arguments.file_format(args),
    )
    outcome = results[0] if args.compare is None else compare(*results)
    return Result(outcome.to_json(), outcome.format())
