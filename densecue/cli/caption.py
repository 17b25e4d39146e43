"""`densecue caption`."""

from __future__ import annotations

import argparse
import logging
import math
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from densecue.cli import arguments, batches
from densecue.cli.caption_target import FORMATS, Target
from densecue.cli.result import Result, table
from densecue.config.card import SpeechSource
from densecue.config.catalog import parse_overrides
from densecue.config.drafting import Drafting
from densecue.errors import InputError, raise_problems
from densecue.files import user_path
from densecue.schema import Event, event_to_json

if TYPE_CHECKING:
    from densecue.inference.bundle import Bundle
    from densecue.inference.corpus import Outcome
    from densecue.inference.inputs import Input

logger = logging.getLogger(__name__)

EXAMPLES = """
densecue caption film.mp4
densecue caption videos --to drafts.csv --prompt "Say in one sentence what the cook does."
densecue caption film.mp4 --model models:/framewise-videos@champion --format vtt
"""
_FEW_FEATURE_FILES = 500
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
    add("--format", choices=FORMATS, help="default: the suffix of --to, or else json")
    add("--to", metavar="PATH", help="a folder, or one file (default: OUTPUT/captions)")
    add(
        "--speech",
        action="append",
        choices=[*get_args(SpeechSource), "none"],
        help="where speech comes from; repeat it to try several (default: as in training)",
    )
    add("--fps", type=float, help="the frame rate of feature files that record none")
    add("--duration", type=float, metavar="SECONDS", help="the length of one video's features")
    batches.add_windows(parser)
    add("--device", help="default: cuda if there is one, else cpu")
    batches.add_options(parser)
    arguments.add_output(parser)


def run(args: argparse.Namespace) -> Result:
    from densecue.inference.inputs import Finder
    from densecue.tracking.fetching import opened_bundle

    for flag, value in {"--fps": args.fps, "--duration": args.duration}.items():
        if value is not None and not (0 < value < math.inf):
            raise InputError(f"{flag} {value:g} is not a positive number")
    arguments.require_local_output(args, "captions")
    if args.model is None:
        return _draft(args)
    if args.describer or args.prompt:
        raise InputError("--describer and --prompt are for captions with no --model")
    with opened_bundle(args.model, arguments.output_path(args)) as bundle:
        if bundle.recipe.needs_segments:
            raise InputError("this model describes given segments. Give them from Python.")
        bundle.with_decoding(parse_overrides(args.set))  # Fails now, not in each worker.
        finder = Finder(bundle.features, args.fps, args.duration)
        inputs = finder.find([user_path(name) for name in args.inputs])
        target = _target(args, inputs, args.model)
        return _write(_outcomes(args, bundle, inputs), inputs, target, finder.problems)


def _draft(args: argparse.Namespace) -> Result:
    from densecue.inference.inputs import videos_only

    if args.fps or args.duration or not args.windows:
        raise InputError("--fps, --duration and --no-windows need a --model")
    flags = {name: getattr(args, name) for name in ("describer", "prompt") if getattr(args, name)}
    settings = Drafting.parse(parse_overrides(args.set) | flags, "--set, with no --model")
    videos = videos_only([user_path(name) for name in args.inputs])
    target = _target(args, videos, settings.describer)
    logger.info(
        "There is no --model, so %s describes each scene. It is downloaded on first use.",
        settings.describer,
    )

    from densecue.drafting.drafter import Drafter

    make_worker = partial(Drafter, settings, args.device, _speech(args))
    # A describer takes gigabytes, so only the user asks for several.
    workers, output = batches.chosen_workers(args, is_few=True), arguments.output_folder(args)
    outcomes = batches.work_through(make_worker, videos, workers, output, args.device != "cpu")
    result = _write(outcomes, videos, target, [])
    note = f"These captions are model-labelled, by {settings.describer}: check them before use."
    return Result({**result.data, "labelled_by": settings.describer}, f"{result.text}\n{note}")


def _target(args: argparse.Namespace, inputs: Sequence[Input], model: str) -> Target:
    try:
        return Target(args, inputs, model)
    except OSError as error:
        raise InputError(
            f"cannot write the captions to {args.to or args.output}: {error.strerror}"
        ) from None


def _speech(args: argparse.Namespace) -> list[SpeechSource] | None:
    return args.speech and [source for source in args.speech if source != "none"]


def _write(
    outcomes: Iterator[Outcome], inputs: Sequence[Input], target: Target, problems: list[str]
) -> Result:
    results: dict[str, list[Event]] = {}
    warned: Counter[str] = Counter()
    try:
        for outcome in outcomes:
            warned.update(outcome.warnings)
            for warning in outcome.warnings:
                if warned[warning] <= _VIDEOS_SHOWN:
                    logger.warning("Warning: %s: %s", outcome.id, warning)
            if outcome.error:
                problems.append(outcome.error)
            else:
                results[outcome.id] = outcome.events
                target.write_one(outcome.id, outcome.events)
    finally:
        results = {item.id: results[item.id] for item in inputs if item.id in results}
        target.write_all(results)
    for warning, count in warned.items():
        if count > _VIDEOS_SHOWN:
            logger.warning("Warning: for %d of %d videos, %s", count, len(results), warning)
    done = f"{len(results)} videos were captioned to {target.path}, but not all"
    raise_problems(done if results else "nothing was captioned", problems)
    if len(results) > 2 and len({e.sentence for events in results.values() for e in events}) == 1:
        logger.warning("Warning: every video got the same sentence")
    return _result(results, target)


def _outcomes(args: argparse.Namespace, bundle: Bundle, inputs: list[Input]) -> Iterator[Outcome]:
    from densecue.data.video_files import VideoFile
    from densecue.inference.corpus import FileCaptioner
    from densecue.inference.reading import extraction_of

    speech = _speech(args)
    videos = sum(isinstance(item, VideoFile) for item in inputs)
    if videos:
        # Fails now, not once for each video.
        extraction_of(bundle, speech)
    is_few = videos <= batches.FEW_VIDEOS and len(inputs) <= _FEW_FEATURE_FILES
    workers, folder = batches.chosen_workers(args, is_few), bundle.folder
    if not inputs:
        return
    with ExitStack() as stack:
        if workers != 0:
            # A fetched model lies in this machine's temporary folder, which other nodes lack.
            output = arguments.output_folder(args)
            scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=output, prefix=".model-"))
            folder = shutil.copytree(folder, Path(scratch, "bundle"))
        make_worker = partial(
            FileCaptioner, folder, args.device, speech, args.windows, parse_overrides(args.set)
        )
        use_gpus = args.device != "cpu"
        yield from batches.work_through(make_worker, inputs, workers, folder.parent, use_gpus)


def _result(results: dict[str, list[Event]], target: Target) -> Result:
    data = {
        "results": {id_: [*map(event_to_json, events)] for id_, events in results.items()},
        "files": list(dict.fromkeys(str(target.file(video_id)) for video_id in results)),
    }
    rows = [
        [video_id, f"{event.start:.1f}", f"{event.end:.1f}", event.sentence]
        for video_id, events in list(results.items())[:_VIDEOS_SHOWN]
        for event in events
    ]
    lines = [table(["video", "start", "end", "caption"], rows), ""]
    if len(results) > _VIDEOS_SHOWN:
        lines.insert(1, f"... and {len(results) - _VIDEOS_SHOWN} more videos")
    where = target.file(next(iter(results))) if len(results) == 1 else target.path
    return Result(data, "\n".join([*lines, f"Captions: {where}"]))
