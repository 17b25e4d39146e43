"""`densecue inspect`."""

import argparse
import logging

from densecue.cli import arguments
from densecue.cli.terminal import Result
from densecue.formats.annotations import annotations_to_json, path_and_subset, read_annotation_file
from densecue.formats.layouts import OPEN_END
from densecue.schema import Event

logger = logging.getLogger(__name__)

_VIDEOS_SHOWN = 5

EXAMPLES = """
densecue inspect captions.csv
densecue inspect labels.tsv --column caption=note --time-unit milliseconds
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="an annotation file, FILE#SUBSET, or a folder of subtitles")
    arguments.add_file_format(parser, "the file")


def run(args: argparse.Namespace) -> Result:
    file = read_annotation_file(*path_and_subset(args.file), arguments.file_format(args))
    annotations, *others = file.sets
    for line in file.columns if args.json else ():
        logger.info("%s", line)
    if others:
        note = "%d videos have several annotation sets, up to %d. The first of each is shown."
        logger.info(note, len(others[0]), len(file.sets))
    events = sum(len(annotation.events) for annotation in annotations.values())
    lines = [f"{args.file}: {len(annotations)} videos, {events} events", *file.columns]
    for video_id, annotation in list(annotations.items())[:_VIDEOS_SHOWN]:
        duration = "no duration" if annotation.duration is None else f"{annotation.duration:g} s"
        lines.append(f"\n{video_id} ({duration})")
        lines += map(_line, annotation.events)
    if len(annotations) > _VIDEOS_SHOWN:
        lines.append(f"\n... and {len(annotations) - _VIDEOS_SHOWN} more; --json shows them all")
    return Result(annotations_to_json(annotations), "\n".join(lines))


def _line(event: Event) -> str:
    end = "the end" if event.end == OPEN_END else f"{event.end:.2f}"
    return f"  {event.start:8.2f} {end:>8}  {event.sentence!r}"
