"""Turn a checkpoint that another project released into a bundle, with no data and no training."""

import tempfile
from pathlib import Path

from densecue.config.recipe import Recipe
from densecue.errors import InputError
from densecue.families import get_family
from densecue.inference.bundle import Bundle


def import_checkpoint(checkpoint: Path, recipe: Recipe, folder: Path) -> Bundle:
    """The recipe's card says only what features the checkpoint was trained on."""
    family, described = get_family(recipe.family), recipe.dataset.features
    if described.width is None:
        raise InputError("give the width of the checkpoint's features as dataset.features.width")
    features = described.model_dump(include={"encoder", "width", "fps"}) | {
        "normalized": bool(described.normalized),
        "trained_with_speech": recipe.reads_speech,
    }
    training = {"epoch": 0, "earlier_epochs": [], "imported_from": checkpoint.name}
    with tempfile.TemporaryDirectory() as scratch:
        # The temporary folder itself is closed to other users, and its copy would be too.
        assets = Path(scratch, "assets")
        assets.mkdir()
        family.assets_without_data(recipe.preparation(), described.width, assets)
        network = family.network(recipe, assets, pretrained=False)
        network.import_checkpoint(checkpoint)
        bundle = Bundle(folder, recipe, features, training)
        bundle.save(network.weights(), assets)
    return bundle
