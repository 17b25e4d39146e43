"""`densecue prepare`."""

from __future__ import annotations

import argparse
import logging
import os
import shlex
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

from densecue import storage
from densecue.cli import arguments, batches
from densecue.cli.result import Result
from densecue.config import catalog
from densecue.config.card import TRAIN_SPLIT, Card, load_card
from densecue.config.settings import merge
from densecue.errors import InputError, raise_problems
from densecue.files import user_path
from densecue.identifiers import VIDEO_SUFFIXES, pair_ids

if TYPE_CHECKING:
    from densecue.data.video_files import VideoFile

logger = logging.getLogger(__name__)

EXAMPLES = """
densecue prepare videos --annotations captions.csv
densecue prepare youcook2 dataset.root=/data/youcook2
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("card", help="a data set's name, its card's path, or a folder of videos")
    arguments.add_settings(parser, "dataset.root=FOLDER")
    parser.add_argument(
        "--annotations",
        action="append",
        metavar="FILE",
        help="the events of a folder of videos (default: the one table in it)",
    )
    arguments.add_file_format(parser, "the annotations")
    batches.add_options(parser)
    arguments.add_output(parser)


def run(args: argparse.Namespace) -> Result:
    overrides = catalog.parse_overrides(args.settings)
    changes = {key.removeprefix("dataset."): value for key, value in overrides.items()}
    if flags := arguments.file_format_settings(args):
        changes = merge(changes, {"annotation_format": flags})
    if _names_folder(args.card):
        return _prepare_folder(args, changes)
    if args.annotations:
        raise InputError(f"--annotations goes with a folder of videos, and {args.card} is none")
    card = load_card(args.card, changes)
    if card.videos:
        _extract(args, card, _annotated_videos(card))
    return _shards(args, card)


def _names_folder(name: str) -> bool:
    """A data set's name wins over a folder of that name, which `./NAME` gives."""
    if os.sep in name and not name.endswith((".yaml", ".yml")) and not user_path(name).is_dir():
        raise InputError(f"{name} is neither a folder of videos nor a card")
    try:
        catalog.find("datasets", name)
    except InputError:
        return user_path(name).is_dir()
    return os.sep in name and user_path(name).is_dir()


def _prepare_folder(args: argparse.Namespace, changes: dict[str, Any]) -> Result:
    from densecue.data.own_card import OwnCard, annotations_within
    from densecue.data.sources import warn_of_mismatches

    arguments.require_local_output(args, "extracted features")
    folder, output = user_path(args.card), arguments.output_folder(args)
    own = OwnCard(folder, args.annotations or annotations_within(folder), changes, output)
    videos = _videos(own.card)
    own.require_free_name()
    if not own.is_annotated:
        warn_of_mismatches(own.card)
        raise_problems(str(folder), _extract(args, own.card, list(videos.values())))
        features = own.card.path(own.card.features.path)
        text = f"Features of {len(videos)} videos: {features}\nTo train, add --annotations FILE."
        return Result({"features_folder": str(features), "videos": len(videos)}, text)
    _extract(args, own.card, _annotated_videos(own.card))
    # Only now, so that a wrong setting does not cost an earlier card.
    own.write()
    result = _shards(args, own.card)
    command = f"densecue tune auto {shlex.quote(f'dataset={own.path}')}"
    text = f"{result.text}\nCard: {own.path}\nNext: {command}"
    return Result({**result.data, "card": str(own.path)}, text)


def _shards(args: argparse.Namespace, card: Card) -> Result:
    from densecue.data.prepare import prepare_shards
    from densecue.data.profile import Profile

    shards = prepare_shards(card, arguments.output_folder(args))
    folder = storage.address(shards.folder)
    data = {"folder": folder, **shards.manifest}
    lines = [*shards.manifest.get("columns", ()), shards.describe()]
    if TRAIN_SPLIT in card.splits:
        profile = Profile.of(shards)
        data["profile"] = asdict(profile)
        lines.append(profile.describe())
    return Result(data, "\n".join([*lines, f"Shards: {folder}"]))


def _videos(card: Card) -> dict[str, VideoFile]:
    from densecue.data.video_files import find_videos

    assert card.videos is not None
    folder = card.path(card.videos.path)
    videos = find_videos(folder)
    if not videos:
        raise InputError(f"{folder} holds no video ({' '.join(sorted(VIDEO_SUFFIXES))})")
    return videos


def _annotated_videos(card: Card) -> list[VideoFile]:
    from densecue.data.own_card import annotated_by_subtitles
    from densecue.data.sources import first_few, require_files
    from densecue.data.splits import Splits

    assert card.videos is not None
    require_files(card, before_extraction=True)
    if "files" in card.videos.speech and not card.speech and annotated_by_subtitles(card):
        raise InputError(
            "the annotations are subtitle files among the videos, so the model would be given its "
            "answers as speech. Leave `files` out of dataset.videos.speech."
        )
    splits, videos = Splits(card), _videos(card)
    names = pair_ids(splits.ids, videos)
    wanted = dict.fromkeys(names.values())
    # Said now, since extraction can take hours. They are listed again with all the others.
    problems = [*splits.problems, *splits.overlaps()[:5]]
    if absent := [id_ for id_ in splits.ids if id_ not in names]:
        problems.append(f"{len(absent)} annotated videos have no file: {first_few(absent)}")
    for line in splits.columns:
        logger.info("%s", line)
    for problem in problems if wanted else ():
        logger.warning("Warning: %s", problem)
    if unused := [name for name in videos if name not in wanted and splits.ids]:
        logger.info(
            "%d videos are in no split, and are left out: %s", len(unused), first_few(unused)
        )
    return [videos[name] for name in wanted]


def _extract(args: argparse.Namespace, card: Card, videos: list[VideoFile]) -> list[str]:
    """Extract what is not yet done. Returns what is wrong with each bad file."""
    from densecue.data.extracted import Extraction, FeatureFolder

    folder = FeatureFolder(card.path(card.features.path), Extraction.of_card(card))
    folder.claim()
    pending = [video for video in videos if not folder.is_done(video)]
    # A cluster's head may lack the memory or the GPU for an encoder.
    is_few = len(pending) <= batches.FEW_VIDEOS and not os.environ.get("RAY_ADDRESS")
    workers = batches.chosen_workers(args, is_few)
    if not pending:
        return []
    done = len(videos) - len(pending)
    logger.info("Extracting %d videos with %s (%d done)", len(pending), card.features.encoder, done)

    from densecue.video.extractor import FolderFiller

    problems = []
    for error in batches.work_through(partial(FolderFiller, folder), pending, workers, folder.path):
        if error:
            logger.warning("Bad file: %s", error)
            problems.append(error)
    return problems
