"""`densecue tune`."""

import argparse
from collections import Counter
from typing import Any

from densecue import storage
from densecue.cli import arguments, jobs
from densecue.cli.result import Result, table
from densecue.config.catalog import parse_overrides
from densecue.families import stages
from densecue.search.plan import plan_search

_DEMO_FAMILIES = ("mccl", "sali4vid")

EXAMPLES = """
densecue tune
densecue tune auto dataset=card.yaml search.hours=2
densecue tune mccl-youcook2 dataset.root=/data/youcook2 --name first
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "space", nargs="?", help="a space's name or path (default: the demo search of each family)"
    )
    arguments.add_settings(parser, "search.trials=8 or train.epochs=5")
    jobs.add_options(parser)
    parser.add_argument(
        "--retry-failed", action="store_true", help="train a search's failed trials again"
    )


def run(args: argparse.Namespace) -> Result:
    from densecue.jobs.checks import check_recipe
    from densecue.jobs.starts import require_fitting_start

    space, settings = args.space, args.settings
    if space and "=" in space:
        space, settings = None, [space, *settings]
    spaces = [space] if space else [f"{family}-demo" for family in _DEMO_FAMILIES]
    overrides, fit_to_start = parse_overrides(settings), jobs.start_fitter(args)
    plans = [plan_search(name, overrides, jobs.profiler(args), fit_to_start) for name in spaces]
    names = [args.name if space or not args.name else f"{args.name}-{p.name}" for p in plans]
    jobs.check_name(args.name)
    recipes = []
    for plan in plans:
        rows = [row.settings for row in plan.rows if not row.missing_files]
        known = [plan.trial_recipe(sample) for sample in rows or plan.first_samples()]
        check_recipe(*known)
        recipes += known[:1] if rows else known
    output = arguments.output_folder(args)
    storage.require_claimable(output)
    for recipe in recipes:
        require_fitting_start(stages(recipe)[0], output)
    if args.dry_run:
        from densecue.cli import dry_run

        return dry_run.of_searches(plans, output)

    from densecue.distributed.cluster import ray_session

    with ray_session(args.verbose):
        from densecue.jobs.tune_job import tune

        summaries = [
            tune(plan, output, name, args.retry_failed)
            for plan, name in zip(plans, names, strict=True)
        ]
    closing = jobs.closing_line(output, summaries[-1]["runs_url"])
    text = "\n\n".join([*map(_describe, summaries), closing])
    return Result({"searches": summaries}, text)


def _describe(summary: dict[str, Any]) -> str:
    parts = [jobs.heading(summary), _grid(summary) if summary["table"] else _trials(summary)]
    if summary["spaces"]:
        parts.append(_spaces(summary))
    if summary["reruns"]:
        parts.append(_reruns(summary))
    elif not summary["table"]:
        parts.append("No trial was rerun, so the winner's lead may be noise: see search.reruns.")
    parts += jobs.decoding(summary)
    parts.append(jobs.reported_scores(summary, f"trial {summary['best_trial']}"))
    retrain = f"To train it on all of the training data: {summary['winner']['command']}"
    return "\n\n".join([*parts, f"{jobs.registration(summary)}\n{retrain}"])


def _grid(summary: dict[str, Any]) -> str:
    from densecue.search.grid import as_cells

    header, *rows = as_cells(summary["table"])
    files = f"{summary['folder']}/table.md and table.csv"
    return f"On {summary['reporting']['split']}, also in {files}:\n{table(header, rows)}"


def _spaces(summary: dict[str, Any]) -> str:
    selection, scores = summary["selection"], summary["reporting"]["scores"]
    shown = [name for name in ("cider", "f1") if name in scores]
    best = f"best {selection['objective']} on {selection['split']}"
    firsts = [f"first trial's {name} on {summary['reporting']['split']}" for name in shown]
    rows = [
        [
            row["space"],
            str(row["trials"]),
            *(
                "-" if value is None else f"{value:.2f}"
                for value in (
                    row["best_objective"],
                    *map((row["first_trial_reporting"] or {}).get, shown),
                )
            ),
        ]
        for row in summary["spaces"]
    ]
    winner = f"The best model is {summary['family']}, from trial {summary['best_trial']}."
    return f"{table(['space', 'trials', best, *firsts], rows)}\n{winner}"


def _reruns(summary: dict[str, Any]) -> str:
    from densecue.search.ranking import Spread

    reruns = summary["reruns"]
    header = ["trial", f"{summary['selection']['objective']} on {reruns['split']}", "failed"]
    rows = [
        [
            f"{row['trial']}{' *' if row['trial'] == summary['best_trial'] else ''}",
            str(Spread.of(row["objectives"])) if row["objectives"] else "-",
            str(row["failed"]),
        ]
        for row in reruns["candidates"]
    ]
    title = f"Mean ± sample deviation over {reruns['seeds']} other seeds:"
    return "\n".join([title, table(header, rows), reruns["verdict"]])


def _trials(summary: dict[str, Any]) -> str:
    trials = summary["trials"]
    # Of several spaces, only the winner's settings get columns.
    settings = list(trials[summary["best_trial"]]["settings"])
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
            *(_brief(trial["settings"].get(name, "-")) for name in settings),
        ]
        for trial in trials
    ]
    return table(header, rows)


def _brief(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
