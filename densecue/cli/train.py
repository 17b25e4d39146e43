"""`densecue train`."""

import argparse
from pathlib import Path

from densecue import storage
from densecue.cli import arguments, jobs
from densecue.cli.result import Result
from densecue.config.catalog import parse_overrides
from densecue.errors import InputError
from densecue.families import load_recipe, stages

EXAMPLES = """
densecue train framewise-demo
densecue train mccl-auto dataset=card.yaml train.lr=1e-3 --dry-run
densecue train mccl-auto dataset=more.yaml init_from=models:/mccl-videos@champion
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", help="a recipe's name or path")
    arguments.add_settings(parser, "train.epochs=5")
    jobs.add_options(parser)


def run(args: argparse.Namespace) -> Result:
    from densecue.jobs.checks import check_recipe
    from densecue.jobs.starts import require_fitting_start

    jobs.check_name(args.name)
    recipe = load_recipe(
        _at_hand(args.recipe),
        parse_overrides(args.settings),
        profile_of=jobs.profiler(args),
        fit_to_start=jobs.start_fitter(args),
    )
    check_recipe(recipe)
    output = arguments.output_folder(args)
    storage.require_claimable(output)
    require_fitting_start(stages(recipe)[0], output)
    if args.dry_run:
        from densecue.cli import dry_run

        return dry_run.of_run(recipe, output)

    from densecue.distributed.cluster import ray_session

    with ray_session(args.verbose):
        from densecue.jobs.train_job import train

        summary = train(recipe, output, args.name, Path(args.recipe).stem)
    scores = jobs.reported_scores(summary, f"epoch {summary['best_epoch']}")
    lines = [
        jobs.heading(summary),
        *jobs.decoding(summary),
        "",
        scores,
        "",
        f"Bundle: {summary['bundle']}",
    ]
    lines += [jobs.registration(summary), jobs.closing_line(output, summary["runs_url"])]
    return Result(summary, "\n".join(lines))


def _at_hand(recipe: str) -> str:
    """A search on s3:// leaves its winner's recipes there."""
    path = storage.local_path(recipe)
    if not storage.is_remote(path):
        return recipe
    if not (storage.fetch(path.parent) or storage.fetch(path)):
        raise InputError(f"the recipe {recipe} does not exist")
    return str(path)
