"""`densecue tune`."""

import argparse
from collections import Counter
from typing import Any

from densecue.cli import arguments, jobs
from densecue.cli.result import Result, table
from densecue.config.catalog import parse_overrides
from densecue.families import NAMES
from densecue.families.trials import plan_search


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "space", nargs="?", help="a space's name or path (default: the demo search of each family)"
    )
    arguments.add_settings(parser, "search.trials=8 or train.epochs=5")
    jobs.add_options(parser)


def run(args: argparse.Namespace) -> Result:
    from densecue.training.preflight import check_recipe

    space, settings = args.space, args.settings
    if space and "=" in space:
        space, settings = None, [space, *settings]
    spaces = [space] if space else [f"{family}-demo" for family in NAMES]
    plans = [plan_search(name, parse_overrides(settings)) for name in spaces]
    names = [args.name if space or not args.name else f"{args.name}-{p.name}" for p in plans]
    for plan in plans:
        check_recipe(plan.trial_recipe(plan.first))
    output = arguments.output_folder(args)
    for name in names:
        jobs.check_name(output, name)

    from densecue.distributed.cluster import ray_session

    summaries = []
    with ray_session(args.verbose):
        from densecue.distributed.jobs import tune

        for plan, name in zip(plans, names, strict=True):
            with jobs.new_folder(output, name, plan.name) as folder:
                summaries.append(tune(plan, output, folder))
    text = "\n\n".join([*map(_describe, summaries), jobs.closing_line(output)])
    return Result({"searches": summaries}, text)


def _describe(summary: dict[str, Any]) -> str:
    trials = summary["trials"]
    settings = list(trials[0]["settings"])
    last_words = Counter(name.rpartition(".")[2] for name in settings)
    short = [n if last_words[n.rpartition(".")[2]] > 1 else n.rpartition(".")[2] for n in settings]
    header = ["trial", "chosen by", "status", "epochs", summary["selection"]["objective"], *short]
    rows = [
        [
            f"{trial['number']}{' *' if trial['number'] == summary['best_trial'] else ''}",
            trial["chosen_by"],
            trial["status"],
            str(trial["epochs"]),
            "-" if trial["objective"] is None else f"{trial['objective']:.2f}",
            *(_brief(trial["settings"][name]) for name in settings),
        ]
        for trial in trials
    ]
    return "\n".join(
        [jobs.heading(summary), "", table(header, rows), "", jobs.registration(summary)]
    )


def _brief(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
