"""`densecue train`."""

import argparse
from typing import Any

import yaml

from densecue.cli import arguments, summaries
from densecue.cli.terminal import Result
from densecue.config.catalog import parse_overrides

EXAMPLES = """
densecue train framewise-demo
densecue train mccl-auto dataset=card.yaml train.lr=1e-3 --dry-run
densecue train mccl-auto dataset=more.yaml init_from=models:/mccl-videos@champion
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", help="a recipe's name or path")
    arguments.add_settings(parser, "train.epochs=5")
    summaries.add_options(parser)


def run(args: argparse.Namespace) -> Result:
    from densecue.jobs.train_job import train

    settings = parse_overrides(args.settings)
    done = train(args.recipe, settings, args.output, args.name, args.verbose, args.dry_run)
    summary = done.summary
    if args.dry_run:
        return dry_run_result(summary)
    lines = [
        summaries.heading(summary),
        *summaries.decoding(summary),
        "",
        summaries.reported_scores(summary, f"epoch {summary['best_epoch']}"),
        "",
        f"Bundle: {summary['bundle']}",
        summaries.registration(summary),
        summaries.closing_line(done.output, summary["runs_url"]),
    ]
    return Result(summary, "\n".join(lines))


def dry_run_result(plan: dict[str, Any]) -> Result:
    text = yaml.safe_dump(plan, sort_keys=False, allow_unicode=True, default_flow_style=False)
    closing = (
        "# Nothing was trained. The data's shards are written, and the real run will find them."
    )
    return Result(plan, text + closing)
