"""What `train` and `tune` share: their options, their name and their closing lines."""

from __future__ import annotations

import argparse
import logging
import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from densecue.cli import arguments
from densecue.cli.result import table
from densecue.config.card import Card
from densecue.errors import InputError

if TYPE_CHECKING:
    from densecue.data.profile import Profile
    from densecue.families import Profiler, StartFitter

logger = logging.getLogger(__name__)

_RESERVED = ("artifacts", "cache", "captions", "datasets", "evaluations", "shards")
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


def check_name(name: str | None) -> None:
    if name is not None and (not re.fullmatch(r"\w[\w.-]*", name) or name in _RESERVED):
        raise InputError(
            f"--name {name}: use letters, digits, dots and dashes, "
            f"and none of {', '.join(_RESERVED)}"
        )


def heading(summary: dict[str, Any]) -> str:
    selection = summary["selection"]
    data = summary["dataset"] + (" (synthetic)" if summary["synthetic"] else "")
    segments = ", given the true segments" if selection["true_segments"] else ""
    split = selection["split"]
    if selection["tuning_share"]:
        split += f" ({selection['tuning_share']:.0%} of the training videos, held out)"
    is_chosen = selection["tuning_share"] or summary["reporting"]["is_selection_split"]
    choice = f"Selected by {selection['objective']} on {split}" if is_chosen else "A fixed epoch"
    return (
        f"{summary['name']}: {summary['family']} on {data}. "
        f"{choice}, protocol {selection['protocol']}{segments}."
    )


def score_table(
    corner: str, label: str, scores: dict[str, float], rivals: dict[str, dict[str, float]]
) -> str:
    rows = [
        [name, *(f"{values[metric]:.2f}" if metric in values else "-" for metric in scores)]
        for name, values in {label: scores, **rivals}.items()
    ]
    return table([corner, *scores], rows)


def reported_scores(summary: dict[str, Any], label: str) -> str:
    """The model beside the baselines, on the reporting split."""
    reporting, baseline = summary["reporting"], summary["baseline"]
    split, scores = reporting["split"], reporting["scores"]
    rivals = {"blind guess": baseline["scores"][split]}
    if baseline["probe"]:
        rivals["linear probe"] = baseline["probe"][split]
    spans = ", ".join(f"{start:.0%} to {end:.0%}" for start, end in baseline["spans"])
    if len(baseline["spans"]) > _SPANS_SHOWN:
        spans = f"the same {len(baseline['spans'])} spans"
    lines = [
        f"Scores on {split}, which also did the selecting, so they are too high:"
        if reporting["is_selection_split"]
        else f"Scores on {split}, which took no part in any choice:",
        score_table("", label, scores, rivals),
        f"The blind guess sees no feature. It says {baseline['caption']!r} "
        f"at {spans or 'each true segment'} of every video.",
    ]
    for rival, metrics in summary["loses_to"].items():
        lines.append(f"The model does not beat the {rival} in {' or '.join(metrics)}.")
    return "\n".join(lines)


def decoding(summary: dict[str, Any]) -> list[str]:
    if not summary["fitted_decoding"]:
        return []
    settings = " ".join(f"decoding.{k}={v}" for k, v in summary["fitted_decoding"].items())
    return [f"Fitted on {summary['selection']['split']}: {settings}"]


def profiler(args: argparse.Namespace) -> Profiler:
    """What sizes `auto` settings. It writes the shards, which the job then finds."""

    profiles: dict[str, Profile] = {}

    def profile_of(card: Card) -> Profile:
        from densecue.data.prepare import prepare_shards
        from densecue.data.profile import Profile

        if (key := card.model_dump_json()) not in profiles:
            profiles[key] = Profile.of(prepare_shards(card, arguments.output_folder(args)))
            logger.info("%s", profiles[key].describe())
        return profiles[key]

    return profile_of


def start_fitter(args: argparse.Namespace) -> StartFitter:
    from densecue.jobs.starts import fit_to_start

    return partial(fit_to_start, arguments.output_path(args))


def registration(summary: dict[str, Any]) -> str:
    model = summary["model"]
    verdict = "It is the champion" if model["is_champion"] else "It is not the champion"
    return f"Registered {model['uri']}. {verdict}: {model['reason']}."


def closing_line(output: Path, runs_url: str) -> str:
    from densecue.tracking.location import Location

    location = Location.of(output)
    if location.is_server:
        return f"Compare the runs in MLflow's UI: {runs_url}"
    return f"Compare the runs in MLflow's UI: {location.how_to_view()}\nand then open {runs_url}"
