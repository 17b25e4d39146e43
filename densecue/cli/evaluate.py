"""`densecue evaluate`."""

import argparse
from pathlib import Path
from typing import Any, get_args

from densecue import storage
from densecue.cli import arguments, summaries
from densecue.cli.terminal import Result, table
from densecue.config.catalog import parse_overrides
from densecue.schema import ScoringProtocol

EXAMPLES = """
densecue evaluate models:/mccl-youcook2@champion
densecue evaluate models:/mccl-youcook2/3 decoding.method=consensus --protocol vid2seq
densecue evaluate models:/mccl-youcook2@champion --videos test_ids.json --predictions test.json
"""
_BASELINES = {"blind": "blind guess", "probe": "linear probe"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a bundle folder, or a URI such as models:/NAME@champion")
    arguments.add_settings(parser, "dataset.root=FOLDER, dataset=CARD or decoding.method=consensus")
    add = parser.add_argument
    add("--split", help="default: the recipe's validation.split")
    add("--videos", metavar="FILE", help="predict a hidden test set, from its ids and durations")
    add("--protocol", choices=get_args(ScoringProtocol), help="default: the recipe's")
    arguments.add_tokenizer(parser)
    add("--metrics", nargs="+", metavar="NAME", help="default: ours, and any that the recipe adds")
    add("--predictions", type=Path, metavar="FILE", help="where to save the predictions")
    add(
        "--swap-features", action="store_true", help="also score with features swapped among videos"
    )
    add("--diagnostics", action="store_true", help="also report the family's own diagnostics")
    add("--no-baselines", dest="baselines", action="store_false", help="skip the two baselines")
    add("--no-log", dest="log", action="store_false", help="do not record it in MLflow")
    arguments.add_windows(parser)
    add("--allow", action="append", default=[], metavar="CHECK", help="go on past a refusal")
    add("--device", help="default: cuda if there is one, else cpu")
    arguments.add_precision(parser)
    arguments.add_output(parser)


def run(args: argparse.Namespace) -> Result:
    from densecue.jobs.evaluate_job import evaluate

    # The flags have the names of the function's arguments.
    options = {k: v for k, v in vars(args).items() if k not in ("settings", "json")}
    done = evaluate(settings=parse_overrides(args.settings), **options)
    summary, repeats = done.summary, done.summary["repetition"]
    parts = [f"{done.heading}\n{done.scored.format()}"] if done.scored else []
    if rivals := summary.get("baselines"):
        named = {_BASELINES[who]: values for who, values in rivals.items()}
        values = {name: value for name, value in done.scores.items() if value is not None}
        parts.append(summaries.score_table(summary["protocol"], "model", values, named))
    parts.append(
        f"{repeats['events_per_video']:.1f} events a video, with {repeats['distinct']} different "
        f"captions. {repeats['rate']:.0%} of the events repeat a caption of their video."
    )
    if args.swap_features:
        parts.append(_swapped(summary, done.scores))
    if args.diagnostics:
        rows = [[name, f"{value:.4g}"] for name, value in summary["diagnostics"].items()]
        parts.append(table(["diagnostic", "mean"], rows) if rows else "It has no diagnostics.")
    if summary.get("run_id"):
        parts.append(summaries.closing_line(storage.output_path(args.output), summary["runs_url"]))
    return Result(summary, "\n\n".join([*parts, f"Predictions: {done.predictions}"]))


def _swapped(summary: dict[str, Any], scores: dict[str, float]) -> str:
    swapped, loss = summary["swapped"], summary["caption_loss"]
    rows = [
        [name, f"{value:.2f}", f"{swapped[name]:.2f}"]
        for name, value in scores.items()
        if value is not None
    ]
    rows.append(["caption loss", f"{loss['true']:.3f}", f"{loss['swapped']:.3f}"])
    low, high = loss["interval"]
    return (
        f"{table([summary['protocol'], 'true features', 'swapped features'], rows)}\n"
        f"Swapping changes the caption loss by {loss['gap']:+.3f} (95% paired bootstrap over "
        f"{loss['videos']} videos: {low:+.3f} to {high:+.3f})."
    )
