"""`prepare`: extract the videos that need it, check the data set and write its shards."""

import logging
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from densecue import storage
from densecue.config import catalog
from densecue.config.card import TRAIN_SPLIT, Card, load_card
from densecue.config.settings import flatten, merge
from densecue.data.extracted import AnnotationSets, Extraction, FeatureFolder, Footage
from densecue.data.input_checks import detect_language
from densecue.data.own_card import OwnCard, annotations_within
from densecue.data.prepare import prepare_shards
from densecue.data.profile import Profile
from densecue.data.sources import first_few, lacking, require_files
from densecue.data.splits import Splits
from densecue.data.video_files import VideoFile, require_videos
from densecue.distributed.cluster import on_cluster, ray_session
from densecue.errors import InputError, raise_problems
from densecue.files import user_path
from densecue.identifiers import pair_ids
from densecue.jobs import AnyPath, Result, batches

logger = logging.getLogger(__name__)


def prepare(
    card: str,
    settings: Mapping[str, Any],
    *,
    annotations: Sequence[str] = (),
    annotation_format: Mapping[str, Any] | None = None,
    output: AnyPath,
    workers: int | None = None,
) -> Result:
    """`card` is a data set's name, a card's path or a folder of videos."""
    if annotation_format:
        settings = merge(settings, {"dataset.annotation_format": annotation_format})
    changes = {key.removeprefix("dataset."): value for key, value in flatten(settings).items()}
    if _names_folder(card):
        storage.require_local(output, "extracted features")
        folder = storage.output_folder(output)
        return _prepare_folder(user_path(card), merge({}, changes), annotations, folder, workers)
    if annotations:
        raise InputError(f"--annotations goes with a folder of videos, and {card} is none")
    loaded = load_card(card, changes)
    if loaded.videos:
        _extract_annotated(loaded, workers)
    return _shards(loaded, storage.output_folder(output))


def _names_folder(name: str) -> bool:
    """A data set's name wins over a folder of that name, which `./NAME` gives."""
    is_folder = os.path.isdir(user_path(name))
    if os.sep in name:
        if not is_folder and not name.endswith((".yaml", ".yml")):
            raise InputError(f"{name} is neither a folder of videos nor a card")
        return is_folder
    try:
        catalog.find("datasets", name)
    except InputError:
        return is_folder
    return False


def _prepare_folder(
    folder: Path,
    changes: Mapping[str, Any],
    annotations: Sequence[str],
    output: Path,
    workers: int | None,
) -> Result:
    own = OwnCard(folder, annotations or annotations_within(folder), changes, output, _has_gpu)
    videos = require_videos(own.card.videos_folder)
    own.require_free_name(videos)
    if not own.is_annotated:
        problems = _extract(own.card, dict.fromkeys(videos.values(), ()), None, workers)
        own.write()
        raise_problems(str(folder), problems)
        features = own.card.features_path
        text = f"Features of {len(videos)} videos: {features}\nTo train, add --annotations FILE."
        return Result({"features_folder": str(features), "videos": len(videos)}, text)
    _extract_annotated(own.card, workers)
    # The card is written only now, so that a wrong setting does not replace a good card.
    own.write()
    done, setting = _shards(own.card, output), shlex.quote(f"dataset={own.path}")
    text = f"{done.text}\nCard: {own.path}\nNext: densecue tune auto {setting}"
    return Result(done.summary | {"card": str(own.path)}, text)


def _has_gpu() -> bool:
    """Where the features will be extracted."""
    if not on_cluster():
        import torch

        return torch.cuda.is_available()
    with ray_session():
        from densecue.distributed.resources import live_nodes

        return any(node.gpus for node in live_nodes())


def _shards(card: Card, output: Path) -> Result:
    shards = prepare_shards(card, output)
    for mismatch in card.mismatches(shards.feature_recipe["encoder"]):
        logger.warning("Warning: a recipe that retrieves captions will be refused: %s", mismatch)
    summary = {"folder": storage.address(shards.folder), **shards.manifest}
    lines = [*shards.manifest["columns"], shards.describe()]
    if TRAIN_SPLIT in card.splits:
        profile = Profile.of(shards)
        summary["profile"] = asdict(profile)
        del summary["profile"]["caption_characters"]
        lines.append(profile.describe())
    return Result(summary, "\n".join([*lines, f"Shards: {summary['folder']}"]))


def _extract_annotated(card: Card, workers: int | None) -> None:
    """What the annotations alone show to be wrong is refused first: extraction can take hours."""
    require_files(card, before_extraction=True)
    splits, footage = Splits(card), Footage(card)
    # Videos that have their features need not be at hand.
    videos = footage.files if footage.recipe else require_videos(card.videos_folder)
    names = pair_ids(splits.ids, videos)
    for line in splits.columns:
        logger.info("%s", line)
    problems = [*splits.problems, *splits.overlaps()]
    absent = [id_ for id_ in splits.ids if id_ not in names and not footage.record(id_)]
    if absent and card.missing_features != "skip":
        problems.append(f"{card.videos_folder} has no file {lacking(absent, len(splits.ids))}")
    raise_problems(f"data set {card.name}", problems)

    wanted: dict[VideoFile, AnnotationSets] = {}
    for video_id, name in names.items():
        wanted[videos[name]] = [*wanted.get(videos[name], ()), *splits.answers(video_id)]
    if unused := [name for name, video in videos.items() if video not in wanted]:
        logger.info("%d videos in no split are left out: %s", len(unused), first_few(unused))
    captions = [e for split in card.splits for a in splits.videos(split).values() for e in a.events]
    _extract(card, wanted, detect_language(captions), workers)


def _extract(
    card: Card,
    videos: Mapping[VideoFile, AnnotationSets],
    caption_language: str | None,
    workers: int | None,
) -> list[str]:
    """Extract what is not yet done. Returns what is wrong with each bad file."""
    folder = FeatureFolder(card.features_path, Extraction.of_card(card))
    folder.claim()
    pending = [item for item in videos.items() if not folder.is_done(*item)]
    # A cluster's head may lack the memory or the GPU for an encoder.
    is_few = len(pending) <= batches.FEW_VIDEOS and not on_cluster()
    workers = batches.chosen_workers(workers, is_few)
    if not pending:
        return []
    done = len(videos) - len(pending)
    logger.info("Extracting %d videos with %s (%d done)", len(pending), card.features.encoder, done)

    from densecue.video.extractor import FolderFiller

    filler = partial(FolderFiller, folder, card.allow, caption_language)
    problems = []
    for error in filter(None, batches.work_through(filler, pending, workers, folder.path)):
        logger.warning("Bad file: %s", error)
        problems.append(error)
    return problems
