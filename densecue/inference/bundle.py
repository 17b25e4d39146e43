"""A trained model on disk: safetensors and JSON, needing neither Ray nor the training data."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from densecue import __version__
from densecue.config.decoding import CONSENSUS_ONLY
from densecue.config.recipe import Recipe
from densecue.config.settings import flatten, merge
from densecue.errors import InputError
from densecue.families import parse_recipe
from densecue.files import atomic_folder, read_versioned, write_json

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = 1
INDEX = "bundle.json"
_WEIGHTS = "model.safetensors"
_ASSETS = "assets"


@dataclass(frozen=True)
class Bundle:
    folder: Path
    recipe: Recipe
    features: dict[str, Any]
    """The feature recipe: encoder, width, frame rate and normalisation; `extraction`, if densecue
    made them; and what the training videos were like."""
    training: dict[str, Any]
    """The epoch of these weights, their scores, the data's fingerprints and its usual events."""

    @classmethod
    def open(cls, folder: Path) -> Bundle:
        if not (folder / INDEX).is_file():
            raise InputError(f"{folder} is not a model bundle: it has no {INDEX}")
        index = read_versioned(folder / INDEX, "model bundle", FORMAT_VERSION)
        try:
            recipe = parse_recipe(index["recipe"], str(folder / INDEX))
            return cls(folder, recipe, index["features"], index["training"])
        except KeyError as error:
            raise InputError(f"{folder / INDEX} is damaged: it has no {error}") from None

    @property
    def assets(self) -> Path:
        return self.folder / _ASSETS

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
            save_file(dict(weights), scratch / _WEIGHTS)
            # safetensors makes its files private, and a bundle is for sharing.
            shutil.copymode(scratch / INDEX, scratch / _WEIGHTS)
            # Copied, not linked: damage to the cache must not reach a finished model.
            shutil.copytree(assets, scratch / _ASSETS)
