"""`inspect` and `list`, which show the user's files and ours as densecue reads them."""

import logging
import re
import textwrap
from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from densecue import plugins
from densecue.config import catalog
from densecue.config.file_format import FileFormat
from densecue.errors import InputError
from densecue.formats.annotations import annotations_to_json, path_and_subset, read_annotation_file
from densecue.formats.layouts import OPEN_END
from densecue.jobs import Result

logger = logging.getLogger(__name__)

_VIDEOS_SHOWN = 5
_FOLDERS: dict[str, catalog.Folder] = {
    "recipes": "trainers",
    "spaces": "tune_spaces",
    "cards": "datasets",
}


def inspect(file: str, file_format: Mapping[str, Any]) -> Result:
    how = FileFormat.parse(file_format, "the command line")
    content = read_annotation_file(*path_and_subset(file), how)
    annotations, *others = content.sets
    if others:
        note = "%d videos have several annotation sets, up to %d. The first of each is shown."
        logger.info(note, len(others[0]), len(content.sets))
    events = sum(len(annotation.events) for annotation in annotations.values())
    lines = [f"{file}: {len(annotations)} videos, {events} events", *content.columns]
    for video_id, annotation in list(annotations.items())[:_VIDEOS_SHOWN]:
        duration = "no duration" if annotation.duration is None else f"{annotation.duration:g} s"
        lines.append(f"\n{video_id} ({duration})")
        for event in annotation.events:
            end = "the end" if event.end == OPEN_END else f"{event.end:.2f}"
            lines.append(f"  {event.start:8.2f} {end:>8}  {event.sentence!r}")
    if len(annotations) > _VIDEOS_SHOWN:
        lines.append(f"\n... and {len(annotations) - _VIDEOS_SHOWN} more; --json shows them all")
    return Result(annotations_to_json(annotations), "\n".join(lines), content.columns)


def list_catalog(kind: str | None) -> Result:
    from densecue.families import NAMES
    from densecue.jobs.texts import table

    found: dict[str, Any] = {}
    texts = {}
    for each, folder in _FOLDERS.items():
        found[each] = [_entry(folder, name) for name in catalog.names(folder)]
        texts[each] = table([each, ""], [[entry["name"], entry["about"]] for entry in found[each]])
    found["families"] = [*NAMES, *plugins.names(plugins.FAMILIES)]
    found["metrics"] = plugins.metric_names()
    texts |= {each: f"{each}: {', '.join(found[each])}" for each in ("families", "metrics")}
    if kind:
        return Result({kind: found[kind]}, texts[kind])
    return Result(found, "\n\n".join(texts.values()))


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
