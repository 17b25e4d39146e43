"""`densecue inspect`."""

import argparse
from pathlib import Path

from densecue.cli.result import Result
from densecue.data.annotations import annotations_to_json, read_annotations

_VIDEOS_SHOWN = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="an annotation file")


def run(args: argparse.Namespace) -> Result:
    annotations = read_annotations(args.file)
    events = sum(len(annotation.events) for annotation in annotations.values())
    lines = [f"{args.file}: {len(annotations)} videos, {events} events"]
    for video_id, annotation in list(annotations.items())[:_VIDEOS_SHOWN]:
        duration = "no duration" if annotation.duration is None else f"{annotation.duration:g} s"
        lines.append(f"\n{video_id} ({duration})")
        lines += [f"  {e.start:8.2f} {e.end:8.2f}  {e.sentence!r}" for e in annotation.events]
    if len(annotations) > _VIDEOS_SHOWN:
        lines.append(f"\n... and {len(annotations) - _VIDEOS_SHOWN} more; --json shows them all")
    return Result(annotations_to_json(annotations), "\n".join(lines))
