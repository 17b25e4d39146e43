"""`densecue tune`."""

import argparse
from collections import Counter
from dataclasses import asdict
from typing import Any

from densecue import storage
from densecue.cli import arguments, summaries
from densecue.cli.terminal import Result, table
from densecue.cli.train import dry_run_result
from densecue.config.catalog import parse_overrides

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
    summaries.add_options(parser)
    parser.add_argument(
        "--retry-failed", action="store_true", help="train a search's failed trials again"
    )


def run(args: argparse.Namespace) -> Result:
    from densecue.jobs.tune_job import tune

    space, settings = args.space, args.settings
    if space and "=" in space:
        space, settings = None, [space, *settings]
    options = {name: getattr(args, name) for name in ("name", "retry_failed", "verbose", "dry_run")}
    result = tune(space, parse_overrides(settings), args.output, **options)
    if args.dry_run:
        return dry_run_result(asdict(result))
    closing = summaries.closing_line(
        storage.output_path(args.output), result.searches[-1]["runs_url"]
    )
    parts = [*map(_describe, result.searches), closing]
    return Result(asdict(result), "\n\n".join(parts))


def _describe(summary: dict[str, Any]) -> str:
    parts = [summaries.heading(summary), _grid(summary) if summary["table"] else _trials(summary)]
    if summary["spaces"]:
        parts.append(_spaces(summary))
    if summary["failed"]:
        lines = [f"  {name}: {cause}" for name, cause in summary["failed"].items()]
        title = "These failed, so they could not win. --retry-failed trains them again:"
        parts.append("\n".join([title, *lines]))
    if summary["reruns"]:
        parts.append(_reruns(summary))
    elif not summary["table"]:
        parts.append("No trial was rerun, so the winner's lead may be noise: see search.reruns.")
    parts += summaries.decoding(summary)
    parts.append(summaries.reported_scores(summary, f"trial {summary['best_trial']}"))
    retrain = f"To train it on all of the training data: {summary['winner']['command']}"
    return "\n\n".join([*parts, f"{summaries.registration(summary)}\n{retrain}"])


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
        [row["space"], str(row["trials"]), summaries.number(row["best_objective"])]
        + [summaries.number((row["first_trial_reporting"] or {}).get(name)) for name in shown]
        for row in summary["spaces"]
    ]
    winner = f"The best model is {summary['family']}, from trial {summary['best_trial']}."
    kept = [
        f"The best of {row['space']}, from trial {row['kept_trial']}, is kept in {row['bundle']}"
        for row in summary["spaces"]
        if row["bundle"]
    ]
    return "\n".join([table(["space", "trials", best, *firsts], rows), winner, *kept])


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
            summaries.number(trial["objective"]),
            *(_brief(trial["settings"].get(name, "-")) for name in settings),
        ]
        for trial in trials
    ]
    return table(header, rows)


def _brief(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
