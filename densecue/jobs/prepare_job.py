"""What `prepare` does: extract the videos that need it, check the data set and write its shards."""

from __future__ import annotations

import logging
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from densecue import storage
from densecue.config import catalog
from densecue.config.card import TRAIN_SPLIT, Card, load_card
from densecue.config.settings import flatten, merge
from densecue.errors import InputError, raise_problems
from densecue.files import user_path
from densecue.identifiers import pair_ids
from densecue.jobs import batches
from densecue.storage.mirror import output_folder, require_local

if TYPE_CHECKING:
    from densecue.data.extracted import AnnotationSets
    from densecue.data.video_files import VideoFile

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PreparedData:
    card: str | None
    """The card that was written for a folder of videos."""
    summary: dict[str, Any] = field(repr=False)
    """The command's JSON."""
    text: str = field(repr=False)


def prepare(
    card: str,
    settings: Mapping[str, Any],
    *,
    annotations: Sequence[str] = (),
    output: str | os.PathLike[str],
    workers: int | None = None,
) -> PreparedData:
    """`card` is a data set's name, a card's path or a folder of videos."""
    changes = {key.removeprefix("dataset."): value for key, value in flatten(settings).items()}
    if _names_folder(card):
        require_local(output, "extracted features")
        folder = output_folder(output)
        return _prepare_folder(user_path(card), merge({}, changes), annotations, folder, workers)
    if annotations:
        raise InputError(f"--annotations goes with a folder of videos, and {card} is none")
    loaded = load_card(card, changes)
    if loaded.videos:
        _extract_annotated(loaded, workers)
    return PreparedData(None, *_shards(loaded, output_folder(output)))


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
) -> PreparedData:
    from densecue.data.own_card import OwnCard, annotations_within
    from densecue.data.video_files import require_videos

    own = OwnCard(folder, annotations or annotations_within(folder), changes, output)
    videos = require_videos(own.card.videos_folder)
    own.require_free_name(videos)
    if not own.is_annotated:
        problems = _extract(own.card, dict.fromkeys(videos.values(), ()), None, workers)
        own.write()
        raise_problems(str(folder), problems)
        features = own.card.features_path
        text = f"Features of {len(videos)} videos: {features}\nTo train, add --annotations FILE."
        return PreparedData(None, {"features_folder": str(features), "videos": len(videos)}, text)
    _extract_annotated(own.card, workers)
    # The card is written only now, so that a wrong setting does not replace a good card.
    own.write()
    summary, text = _shards(own.card, output)
    text += f"\nCard: {own.path}\nNext: densecue tune auto {shlex.quote(f'dataset={own.path}')}"
    return PreparedData(str(own.path), {**summary, "card": str(own.path)}, text)


def _shards(card: Card, output: Path) -> tuple[dict[str, Any], str]:
    """Write the shards, and describe them in JSON and in text."""
    from densecue.data.prepare import prepare_shards
    from densecue.data.profile import Profile

    shards = prepare_shards(card, output)
    for mismatch in card.mismatches(shards.feature_recipe["encoder"]):
        logger.warning("Warning: a recipe that retrieves captions will be refused: %s", mismatch)
    summary = {"folder": storage.address(shards.folder), **shards.manifest}
    lines = [*shards.manifest["columns"], shards.describe()]
    if TRAIN_SPLIT in card.splits:
        profile = Profile.of(shards)
        summary["profile"] = asdict(profile)
        lines.append(profile.describe())
    return summary, "\n".join([*lines, f"Shards: {summary['folder']}"])


def _extract_annotated(card: Card, workers: int | None) -> None:
    """What the annotations alone show to be wrong is refused first: extraction can take hours."""
    from densecue.data.extracted import Footage
    from densecue.data.sources import first_few, lacking, require_files
    from densecue.data.speech_checks import detect_language
    from densecue.data.splits import Splits
    from densecue.data.video_files import require_videos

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
    from densecue.data.extracted import Extraction, FeatureFolder

    folder = FeatureFolder(card.features_path, Extraction.of_card(card))
    folder.claim()
    pending = [item for item in videos.items() if not folder.is_done(*item)]
    # A cluster's head may lack the memory or the GPU for an encoder.
    is_few = len(pending) <= batches.FEW_VIDEOS and not os.environ.get("RAY_ADDRESS")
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
