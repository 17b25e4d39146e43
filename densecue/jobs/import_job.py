"""Turn a checkpoint that another project released into a bundle, with no data and no training."""

import tempfile
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from densecue.errors import InputError
from densecue.families import get_family, load_recipe
from densecue.files import user_path
from densecue.inference.bundle import Bundle

_RECIPE = "sali4vid-youcook2-stage1"
_AS_RELEASED = {"model.mask_padding": False}


def import_checkpoint(
    checkpoint: str | PathLike[str], settings: Mapping[str, Any], to: str | PathLike[str]
) -> Bundle:
    """`settings` change the recipe, whose card says only what features the checkpoint takes."""
    file, folder = user_path(checkpoint), user_path(to).absolute()
    if not file.is_file():
        raise InputError(f"the checkpoint {file} does not exist")
    if folder.exists():
        raise InputError(f"{folder} exists already. Give --to a new folder.")
    recipe = load_recipe(_RECIPE, _AS_RELEASED, settings)
    family, described = get_family(recipe.family), recipe.dataset.features
    if described.width is None:
        raise InputError("give the width of the checkpoint's features as dataset.features.width")
    features = described.model_dump(include={"encoder", "width", "fps"}) | {
        "normalized": bool(described.normalized),
        "trained_with_speech": recipe.reads_speech,
    }
    training = {"epoch": 0, "earlier_epochs": [], "imported_from": file.name}
    with tempfile.TemporaryDirectory() as scratch:
        # The temporary folder itself is closed to other users, and its copy would be too.
        assets = Path(scratch, "assets")
        assets.mkdir()
        family.assets_without_data(recipe.preparation(), described.width, assets)
        network = family.network(recipe, assets, pretrained=False)
        network.import_checkpoint(file)
        bundle = Bundle(folder, recipe, features, training)
        bundle.save(network.weights(), assets)
    return bundle
