"""Hold a tuning split out of the training split, so that nothing is fitted on it."""

import hashlib
import shutil
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from densecue import storage
from densecue.config.card import TRAIN_SPLIT
from densecue.config.recipe import TUNING_SPLIT
from densecue.data.seen import SeenVideos, VideoMark
from densecue.data.shards import MANIFEST, Shards, read_shard, write_shard
from densecue.errors import InputError
from densecue.files import fingerprint, read_json, write_json

_FEWEST_VIDEOS = 3
"""Fewer than these are not worth choosing on, unless the share asks for no more."""


def hold_out(shards: Shards, share: float, chosen: Sequence[str] = ()) -> Shards:
    """Shards with a tuning split: `share` of the training videos, or those that are `chosen`."""
    if not share:
        return shards
    if TUNING_SPLIT in shards.manifest["splits"]:
        raise InputError(f"the split name {TUNING_SPLIT} is kept for validation.tuning_share")
    if shards.split(TRAIN_SPLIT)["videos"] < 2:
        raise InputError("validation.tuning_share needs two training videos or more; set it to 0")
    key = fingerprint(sorted(chosen)) if chosen else repr(share)
    folder = shards.folder.with_name(f"{shards.folder.name}-tuning-{key}")
    return Shards.open(storage.cached(folder, partial(_write, shards, share, chosen)))


def unseen_videos(shards: Shards, share: float, seen: SeenVideos) -> list[str]:
    """The ids of a tuning split that a starting model has not trained on. Empty if too few.

    That model's own tuning videos come first. Of the videos that are new to it, half at least are
    left to train on.
    """
    marks = {video.id: VideoMark.of_video(video) for video, _ in shards.records(TRAIN_SPLIT)}
    unseen = [id_ for id_ in _ranked(marks) if marks[id_] not in seen.trained_on]
    earlier = [id_ for id_ in unseen if marks[id_] in seen.chosen_on]
    new = [id_ for id_ in unseen if marks[id_] not in seen.chosen_on]
    wanted = _count(share, len(marks))
    if len(unseen) < len(marks):
        new = new[: len(new) // 2]
    chosen = [*earlier, *new][:wanted]
    return chosen if len(chosen) >= min(wanted, _FEWEST_VIDEOS) else []


def _ranked(ids: Iterable[str]) -> list[str]:
    """By a hash of the id: the same videos for every family, seed and order of the files."""
    return sorted(ids, key=lambda id_: hashlib.sha256(id_.encode()).digest())


def _count(share: float, videos: int) -> int:
    return min(max(1, round(share * videos)), videos - 1)


def _write(shards: Shards, share: float, chosen: Sequence[str], folder: Path) -> None:
    ids = [row["id"] for row in shards.rows(TRAIN_SPLIT, ["id"])]
    held = set(chosen or _ranked(ids)[: _count(share, len(ids))])
    splits = {
        TRAIN_SPLIT: _write_part(shards, TRAIN_SPLIT, set(ids) - held, folder),
        TUNING_SPLIT: _write_part(shards, TUNING_SPLIT, held, folder),
    }
    splits[TRAIN_SPLIT]["counts"] = shards.split(TRAIN_SPLIT)["counts"]
    for name, split in shards.manifest["splits"].items():
        if name not in splits:
            splits[name] = split
            for file in [*split["shards"], *split["references"]]:
                shutil.copyfile(shards.folder / file, folder / file)
    whole = fingerprint({name: split["fingerprint"] for name, split in splits.items()})
    write_json(folder / MANIFEST, {**shards.manifest, "fingerprint": whole, "splits": splits})


def _write_part(shards: Shards, name: str, ids: set[str], folder: Path) -> dict[str, Any]:
    training = shards.split(TRAIN_SPLIT)
    files: list[str] = []
    for source in shards.files(TRAIN_SPLIT):
        if records := [record for record in read_shard(source) if record[0].id in ids]:
            files.append(f"{name}-{len(files):05}.parquet")
            write_shard(folder / files[-1], records)
    references: dict[str, Any] = {}
    for file in training["references"]:
        for id_, annotation in read_json(shards.folder / file).items():
            if id_ in ids:
                references.setdefault(id_, annotation)
    write_json(folder / f"{name}-references-0.json", references)
    return {
        "videos": len(ids),
        "events": sum(len(annotation["sentences"]) for annotation in references.values()),
        "counts": {},
        "fingerprint": fingerprint([training["fingerprint"], sorted(ids)]),
        "shards": files,
        "references": [f"{name}-references-0.json"],
        "references_fingerprint": fingerprint(references),
    }
