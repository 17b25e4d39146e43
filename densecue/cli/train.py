"""`densecue train`."""

import argparse
from pathlib import Path

from densecue.cli import arguments, jobs
from densecue.cli.result import Result, table
from densecue.config.catalog import parse_overrides
from densecue.families import load_recipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", help="a recipe's name or path")
    arguments.add_settings(parser, "train.epochs=5")
    jobs.add_options(parser)


def run(args: argparse.Namespace) -> Result:
    from densecue.training.preflight import check_recipe

    recipe = load_recipe(args.recipe, parse_overrides(args.settings))
    check_recipe(recipe)
    output = arguments.output_folder(args)
    jobs.check_name(output, args.name)

    from densecue.distributed.cluster import ray_session

    stem = Path(args.recipe).stem
    with ray_session(args.verbose), jobs.new_folder(output, args.name, stem) as folder:
        from densecue.distributed.jobs import train

        summary = train(recipe, output, folder)
    scores = summary["scores"]
    row = [str(summary["best_epoch"]), *(f"{value:.2f}" for value in scores.values())]
    lines = [jobs.heading(summary), "", table(["best epoch", *scores], [row]), ""]
    lines += [f"Bundle: {summary['bundle']}", jobs.registration(summary), jobs.closing_line(output)]
    return Result(summary, "\n".join(lines))
