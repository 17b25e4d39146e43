"""`densecue report`."""

import argparse
from dataclasses import asdict

from densecue.cli import arguments
from densecue.cli.terminal import Result
from densecue.config.catalog import parse_overrides

EXAMPLES = """
densecue report first
densecue report first --split test --against models:/framewise-youcook2@champion
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="NAME_OR_FOLDER", help="a run or a search, finished or not")
    arguments.add_settings(parser, "dataset.root=FOLDER")
    add = parser.add_argument
    add("--split", help="any split of the card (default: the one that the run reports on)")
    add("--against", metavar="OTHER", help="a second run, bundle or model URI, to show beside it")
    add("--videos", metavar="FOLDER", help="the video files, for thumbnails (default: the card's)")
    add("--allow", action="append", default=[], metavar="CHECK", help="go on past a refusal")
    arguments.add_output(parser)
    # None tells a user's choice from the default, which a run's own folder overrules.
    parser.set_defaults(output=None)


def run(args: argparse.Namespace) -> Result:
    from densecue.jobs.report_job import report

    options = {name: getattr(args, name) for name in ("split", "against", "videos", "allow")}
    done = report(args.run, parse_overrides(args.settings), output=args.output, **options)
    also = "\nIt is also among the run's artifacts in MLflow." if done.logged else ""
    return Result(asdict(done), f"Report: {done.report}{also}")
