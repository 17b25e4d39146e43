"""A trained model on disk: safetensors and JSON, needing neither Ray nor the training data."""

from __future__ import annotations

import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from densecue.config.card import TRAIN_SPLIT
from densecue.config.decoding import CONSENSUS_ONLY
from densecue.config.recipe import Recipe, as_stored
from densecue.config.settings import flatten, merge
from densecue.data.seen import SeenVideos, VideoMark, VideoSet
from densecue.errors import InputError
from densecue.families import parse_recipe
from densecue.files import atomic_folder, read_json, read_versioned, write_json
from densecue.version import __version__

if TYPE_CHECKING:
    from torch import Tensor

    from densecue.inference.confidence import Familiarity

FORMAT_VERSION = 1
INDEX = "bundle.json"
_WEIGHTS = "model.safetensors"
ASSETS = "assets"
_VIDEOS = "videos.json"


@dataclass(frozen=True)
class Bundle:
    folder: Path
    recipe: Recipe
    features: dict[str, Any]
    """The feature recipe: encoder, width, frame rate and normalisation; `extraction`, if densecue
    made them; and what the training videos were like."""
    training: dict[str, Any]
    """The epoch of these weights, their scores, the data's fingerprints and its usual events."""
    videos: SeenVideos | None = field(default=None, compare=False)
    """None in an imported model, and in one from before version 0.2."""
    familiarity: Familiarity | None = field(default=None, compare=False)
    """For `save` to write. Whoever predicts reads it from the folder."""

    @classmethod
    def open(cls, folder: Path) -> Bundle:
        if not (folder / INDEX).is_file():
            raise InputError(f"{folder} is not a model bundle: it has no {INDEX}")
        index = read_versioned(folder / INDEX, "model bundle", FORMAT_VERSION)
        try:
            recipe = parse_recipe(as_stored(index["recipe"]), str(folder / INDEX))
            return cls(folder, recipe, index["features"], index["training"], _videos(folder))
        except KeyError as error:
            raise InputError(f"{folder / INDEX} is damaged: it has no {error}") from None

    @property
    def assets(self) -> Path:
        return self.folder / ASSETS

    def trained_on(
        self, video_id: str, duration: float | None, features: np.ndarray | None = None
    ) -> bool | None:
        """Whether it, or a model that it started from, is recorded to have trained on the video.

        With `features`, a renamed video is found, and a namesake of equal duration is told apart.
        """
        if self.videos is None:
            return None
        return VideoMark.of(video_id, duration, features) in self.videos.trained_on

    def seen_in(self, shard_folders: Path) -> SeenVideos | None:
        """The recorded `videos`, or for an older model those of its shards, if they are there."""
        if self.videos or "data_fingerprint" not in self.training:
            return self.videos
        from densecue.data.shards import MANIFEST, Shards

        validation = self.recipe.validation
        splits = [TRAIN_SPLIT, validation.selection_split] if validation.selects else [TRAIN_SPLIT]
        for manifest in shard_folders.glob(f"*/{MANIFEST}"):
            # Damaged shards are as good as none.
            with suppress(InputError):
                shards = Shards.open(manifest.parent)
                if shards.fingerprint == self.training["data_fingerprint"]:
                    marks = ([VideoMark.of_video(v) for v, _ in shards.records(s)] for s in splits)
                    seen = SeenVideos(*map(VideoSet, marks))
                    start = self.recipe.init_settings.get("init_from", self.recipe.init_from)
                    # The model may since have been copied over its start.
                    is_itself = start == str(self.folder.resolve())
                    return seen if is_itself else seen | seen_by(start, shard_folders)
        return None

    def with_decoding(self, changes: Mapping[str, Any]) -> Bundle:
        """The same model under other decoding settings, which have their dotted names."""
        if not changes:
            return self
        allowed = tuple(f"{name}." for name in self.recipe.DECODING)
        for name in flatten(changes):
            if name == "decoding.fit" or not f"{name}.".startswith(allowed):
                raise InputError(
                    f"{name} is fixed by the model. What may change after training is under "
                    f"{', '.join(self.recipe.DECODING)}."
                )
        recipe = parse_recipe(merge(self.recipe.to_json(), changes), "decoding")
        if recipe.decoding.needs_prior and "prior" not in self.training:
            raise InputError(
                "this model does not record its training split's usual events, so it cannot "
                "lean on them. Leave the priors at 0, or train it again."
            )
        if recipe.decoding.method == "native" and (
            idle := [name for name in flatten(changes) if name in CONSENSUS_ONLY]
        ):
            raise InputError(f"{idle[0]} has no effect without decoding.method=consensus")
        return replace(self, recipe=recipe)

    def weights(self) -> dict[str, Tensor]:
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        try:
            return load_file(self.folder / _WEIGHTS)
        except (OSError, SafetensorError) as error:
            raise InputError(f"cannot read {self.folder / _WEIGHTS}: {error}") from None

    def save(self, weights: Mapping[str, Tensor], assets: Path) -> None:
        from safetensors.torch import save_file

        index = {
            "format_version": FORMAT_VERSION,
            "densecue_version": __version__,
            "recipe": self.recipe.to_json(),
            "features": self.features,
            "training": self.training,
        }
        with atomic_folder(self.folder) as scratch:
            write_json(scratch / INDEX, index)
            if self.videos:
                (scratch / _VIDEOS).write_text(json.dumps(self.videos.to_json()), encoding="utf-8")
            if self.familiarity:
                self.familiarity.save(scratch)
            save_file(dict(weights), scratch / _WEIGHTS)
            # safetensors makes its files private, and a bundle is for sharing.
            shutil.copymode(scratch / INDEX, scratch / _WEIGHTS)
            # The assets are copied and not linked, so that damage to the cache spares the model.
            shutil.copytree(assets, scratch / ASSETS)


def seen_by(start: Path | str | None, shard_folders: Path) -> SeenVideos:
    """What is known of the videos that a start has seen. Only a bundle can tell of any."""
    if start and Path(start, INDEX).is_file():
        return Bundle.open(Path(start)).seen_in(shard_folders) or SeenVideos()
    return SeenVideos()


def _videos(folder: Path) -> SeenVideos | None:
    if not (path := folder / _VIDEOS).is_file():
        return None
    try:
        return SeenVideos.from_json(read_json(path))
    except (KeyError, TypeError):
        raise InputError(f"{path} is damaged: it does not list videos") from None
