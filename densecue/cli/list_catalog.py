"""`densecue list`."""

import argparse
import re
import textwrap
from itertools import takewhile
from typing import Any

from densecue import plugins
from densecue.cli.terminal import Result, table
from densecue.config import catalog
from densecue.errors import InputError
from densecue.families import NAMES

EXAMPLES = """
densecue list
densecue list recipes
"""
_FOLDERS: dict[str, catalog.Folder] = {
    "recipes": "trainers",
    "spaces": "tune_spaces",
    "cards": "datasets",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = [*_FOLDERS, "families", "metrics"]
    parser.add_argument("kind", nargs="?", choices=kinds, help="default: all")


def run(args: argparse.Namespace) -> Result:
    data: dict[str, Any] = {
        kind: [_entry(folder, name) for name in catalog.names(folder)]
        for kind, folder in _FOLDERS.items()
    }
    texts = {
        kind: table([kind, ""], [[entry["name"], entry["about"]] for entry in entries])
        for kind, entries in data.items()
    }
    data["families"] = [*NAMES, *plugins.names(plugins.FAMILIES)]
    data["metrics"] = plugins.metric_names()
    texts |= {kind: f"{kind}: {', '.join(data[kind])}" for kind in ("families", "metrics")}
    shown = [args.kind] if args.kind else list(data)
    return Result({kind: data[kind] for kind in shown}, "\n\n".join(texts[k] for k in shown))


def _entry(folder: catalog.Folder, name: str) -> dict[str, str]:
    """`about` is the first sentence of the file's opening comment, or else of a card's source."""
    path = catalog.find(folder, name)
    try:
        source = str(catalog.read_yaml(path).get("source", ""))
    except InputError as error:
        return {"name": name, "path": str(path), "about": str(error)}
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    comments = (line.lstrip("# ") for line in takewhile(lambda line: line.startswith("#"), lines))
    text = " ".join(line for line in comments if not line.startswith("densecue "))
    about = re.split(r"(?<!et al)\. |: http|\n", text or source)[0].rstrip(".")
    return {"name": name, "path": str(path), "about": textwrap.shorten(about, 90)}
