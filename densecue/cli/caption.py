"""`densecue caption`."""

import argparse
from itertools import islice
from typing import get_args

from densecue.cli import arguments
from densecue.cli.terminal import Result, table
from densecue.config.card import Drafting, SpeechSource
from densecue.config.catalog import parse_overrides
from densecue.errors import InputError
from densecue.schema import event_to_json

EXAMPLES = """
densecue caption film.mp4
densecue caption videos --to drafts.csv --prompt "Say in one sentence what the cook does."
densecue caption film.mp4 --model models:/framewise-videos@champion --format vtt
"""
_VIDEOS_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="videos, feature files, folders or cards")
    add(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="decoding.min_confidence=0.3, say, or with no --model min_seconds=10; may be repeated",
    )
    add("--model", help="a bundle folder, or a URI such as models:/NAME@champion")
    add(
        "--describer",
        metavar="NAME",
        help="with no --model, the transformers image-text model that describes each scene "
        f"(default: {Drafting().describer}, a download of 2 GB)",
    )
    add("--prompt", metavar="TEXT", help="what the describer is asked")
    add(
        "--format",
        choices=("json", "vtt", "srt", "csv"),
        help="default: the suffix of --to, or else json",
    )
    add("--to", metavar="PATH", help="a folder, or one file (default: OUTPUT/captions)")
    add(
        "--speech",
        action="append",
        choices=[*get_args(SpeechSource), "none"],
        help="where speech comes from; repeat it to try several (default: as in training)",
    )
    add("--fps", type=float, help="the frame rate of feature files that record none")
    add("--duration", type=float, metavar="SECONDS", help="the length of one video's features")
    arguments.add_windows(parser)
    add("--allow", action="append", default=[], metavar="CHECK", help="go on past a refusal")
    add("--device", help="default: cuda if there is one, else cpu")
    arguments.add_options(parser)
    arguments.add_output(parser)


def run(args: argparse.Namespace) -> Result:
    from densecue.jobs.caption_job import caption

    flags = {name: getattr(args, name) for name in ("describer", "prompt") if getattr(args, name)}
    if flags and args.model:
        raise InputError("--describer and --prompt are for captions with no --model")
    captions = caption(
        args.inputs,
        args.model,
        parse_overrides(args.set) | flags,
        to=args.to,
        form=args.format,
        speech=args.speech and [source for source in args.speech if source != "none"],
        fps=args.fps,
        duration=args.duration,
        windows=args.windows,
        allow=args.allow,
        device=args.device,
        workers=args.workers,
        output=args.output,
    )
    results, files = captions.events, captions.files
    data: dict[str, object] = {
        "results": {id_: [*map(event_to_json, events)] for id_, events in results.items()},
        "files": [*map(str, files)],
        "notes": captions.notes,
    }
    rows = [
        [video_id, f"{event.start:.1f}", f"{event.end:.1f}", event.sentence]
        for video_id, events in islice(results.items(), _VIDEOS_SHOWN)
        for event in events
    ]
    lines = [table(["video", "start", "end", "caption"], rows)]
    if len(results) > _VIDEOS_SHOWN:
        lines.append(f"... and {len(results) - _VIDEOS_SHOWN} more videos")
    lines += ["", f"Captions: {files[0] if len(files) == 1 else files[0].parent}"]
    if describer := captions.labelled_by:
        data["labelled_by"] = describer
        lines.append(f"These captions are model-labelled, by {describer}: check them before use.")
    return Result(data, "\n".join(lines))
