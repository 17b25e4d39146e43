"""What train and tune share: their options and their closing lines."""

import argparse
import shlex
from pathlib import Path
from typing import Any

from densecue.cli import arguments
from densecue.cli.terminal import table
from densecue.tracking.location import Location

_SPANS_SHOWN = 4


def add_options(parser: argparse.ArgumentParser) -> None:
    arguments.add_output(parser)
    parser.add_argument(
        "--name", help="the run's name and folder (default: the file's and a hash of the settings)"
    )
    parser.add_argument("--verbose", action="store_true", help="show Ray's own logs")
    parser.add_argument(
        "--dry-run", action="store_true", help="print the resolved settings and the plan, and stop"
    )


def heading(summary: dict[str, Any]) -> str:
    selection = summary["selection"]
    data = summary["dataset"] + (" (synthetic)" if summary["synthetic"] else "")
    segments = ", given the true segments" if selection["true_segments"] else ""
    split = selection["split"]
    if selection["tuning_share"]:
        split += f" ({selection['tuning_share']:.0%} of the training videos, held out)"
    is_chosen = selection["tuning_share"] or summary["reporting"]["is_selection_split"]
    choice = f"Selected by {selection['objective']} on {split}" if is_chosen else "The last epoch"
    words = ", with Unicode words" if summary["reporting"]["tokenizer"] == "unicode" else ""
    return (
        f"{summary['name']}: {summary['family']} on {data}. "
        f"{choice}, protocol {selection['protocol']}{words}{segments}."
    )


def number(score: float | None) -> str:
    return "-" if score is None else f"{score:.2f}"


def score_table(
    corner: str, label: str, scores: dict[str, float], baselines: dict[str, dict[str, float]]
) -> str:
    rows = [
        [name, *(number(values.get(metric)) for metric in scores)]
        for name, values in {label: scores, **baselines}.items()
    ]
    return table([corner, *scores], rows)


def reported_scores(summary: dict[str, Any], label: str) -> str:
    """The model beside the baselines, on the reporting split."""
    reporting, baseline = summary["reporting"], summary["baseline"]
    split, scores = reporting["split"], reporting["scores"]
    baselines = {"blind guess": baseline["scores"][split]}
    if baseline["probe"]:
        baselines["linear probe"] = baseline["probe"][split]
    spans = ", ".join(f"{start:.0%} to {end:.0%}" for start, end in baseline["spans"])
    if len(baseline["spans"]) > _SPANS_SHOWN:
        spans = f"the same {len(baseline['spans'])} spans"
    lines = [
        f"Scores on {split}, which also did the selecting (validation.select_on_report), "
        "so they are too high:"
        if reporting["is_selection_split"]
        else f"Scores on {split}, which took no part in any choice:",
        score_table("", label, scores, baselines),
        f"The blind guess sees no feature. It says {baseline['caption']!r} "
        f"at {spans or 'each true segment'} of every video.",
    ]
    for name, metrics in summary["loses_to"].items():
        lines.append(f"The model does not beat the {name} in {' or '.join(metrics)}.")
    return "\n".join(lines)


def decoding(summary: dict[str, Any]) -> list[str]:
    if not summary["fitted_decoding"]:
        return []
    settings = " ".join(f"decoding.{k}={v}" for k, v in summary["fitted_decoding"].items())
    return [f"Fitted on {summary['selection']['split']}: {settings}"]


def registration(summary: dict[str, Any]) -> str:
    model = summary["model"]
    verdict = "It is the champion" if model["is_champion"] else "It is not the champion"
    line = f"Registered {model['uri']}. {verdict}: {model['reason']}."
    if model["is_champion"]:
        return line
    output = summary["folder"].rpartition("/")[0]
    command = shlex.join(["densecue", "promote", model["uri"], "--output", output])
    return f"{line}\nTo make it the champion: {command}"


def closing_line(output: Path, runs_url: str) -> str:
    location = Location.of(output)
    if location.is_server:
        return f"Compare the runs in MLflow's UI: {runs_url}"
    return f"Compare the runs in MLflow's UI: {location.how_to_view()}\nand then open {runs_url}"
