"""What `train` and `tune` share: their options, their folder and their closing lines."""

import argparse
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from densecue.cli import arguments
from densecue.errors import InputError

_RESERVED = ("artifacts", "cache", "evaluations", "shards")


def add_options(parser: argparse.ArgumentParser) -> None:
    arguments.add_output(parser)
    parser.add_argument(
        "--name", help="the run's name and folder (default: the file's and the time)"
    )
    parser.add_argument("--verbose", action="store_true", help="show Ray's own logs")


def check_name(output: Path, name: str | None) -> None:
    if name is None:
        return
    if not re.fullmatch(r"\w[\w.-]*", name) or name in _RESERVED:
        raise InputError(
            f"--name {name}: use letters, digits, dots and dashes, "
            f"and none of {', '.join(_RESERVED)}"
        )
    if (output / name).exists():
        raise InputError(f"--name {name}: {output / name} exists. Choose another name.")


@contextmanager
def new_folder(output: Path, name: str | None, stem: str) -> Iterator[Path]:
    """A folder that no other run has, so that nothing is overwritten or resumed by accident."""
    check_name(output, name)
    base = name or f"{stem}-{datetime.now():%Y%m%d-%H%M%S}"
    for attempt in count(1):
        folder = output / (base if attempt == 1 else f"{base}-{attempt}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    try:
        yield folder
    finally:
        # A run that never began leaves its name free.
        with suppress(OSError):
            folder.rmdir()


def heading(summary: dict[str, Any]) -> str:
    selection = summary["selection"]
    data = summary["dataset"] + (" (synthetic)" if summary["synthetic"] else "")
    segments = ", given the true segments" if selection["true_segments"] else ""
    return (
        f"{summary['name']}: {summary['family']} on {data}. Selected by {selection['objective']} "
        f"on {selection['split']}, protocol {selection['protocol']}{segments}."
    )


def registration(summary: dict[str, Any]) -> str:
    model = summary["model"]
    verdict = "It is now the champion" if model["is_champion"] else "It is not the champion"
    return f"Registered {model['uri']}. {verdict}: {model['reason']}."


def closing_line(output: Path) -> str:
    from densecue.tracking.location import Location

    return f"Compare the runs in MLflow's UI: {Location.of(output).how_to_view()}"
