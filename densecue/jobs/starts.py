"""The model that `init_from` names: fetch it, size the recipe by it, and refuse what cannot fit."""

import logging
import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from densecue import storage
from densecue.config.recipe import MODEL_URIS, Recipe
from densecue.config.settings import flatten, merge
from densecue.errors import InputError
from densecue.families import get_family
from densecue.families.sizing import auto_settings
from densecue.files import fingerprint_path
from densecue.inference.bundle import Bundle
from densecue.tracking.fetching import opened_bundle

logger = logging.getLogger(__name__)


def fit_to_start(output: Path, values: Mapping[str, Any]) -> Mapping[str, Any]:
    """A recipe's unchecked settings, with a folder for a URI and the start's sizes for `auto`."""
    for name, value in flatten(values).items():
        if name.rpartition(".")[2] == "init_from" and str(value).startswith(MODEL_URIS):
            values = merge(values, {name: str(_fetched(value, output))})
    start = starting_bundle(values.get("init_from"))
    if start is None or start.recipe.family != values.get("family"):
        return values
    theirs = flatten(start.recipe.to_json())
    taken = {n: theirs[n] for n in auto_settings(values) if start.recipe.weights_depend_on(n)}
    if taken:
        logger.info("Sized by init_from: %s", " ".join(f"{k}={v}" for k, v in taken.items()))
    return merge(values, taken)


def _fetched(uri: str, output: Path) -> Path:
    """In the cache, where every node finds it, and no later move of an alias changes it."""
    with opened_bundle(uri, output) as bundle:
        folder = output / "cache" / "models" / fingerprint_path(bundle.folder)
        copy = partial(shutil.copytree, bundle.folder, dirs_exist_ok=True)
        return storage.cached(folder, copy, is_complete=lambda _: False)


def starting_bundle(init_from: Any) -> Bundle | None:
    is_folder = isinstance(init_from, str) and Path(init_from).is_dir()
    return Bundle.open(Path(init_from)) if is_folder else None


def differing_settings(recipe: Recipe, start: Bundle) -> dict[str, tuple[Any, Any]]:
    """Our value and the start's, of each setting that its weights depend on."""
    ours, theirs = flatten(recipe.to_json()), flatten(start.recipe.to_json())
    return {
        name: (value, theirs.get(name))
        for name, value in ours.items()
        if recipe.weights_depend_on(name) and value != theirs.get(name)
    }


def require_fitting_start(first_stage: Recipe, output: Path) -> None:
    """It tries the weights in a network on the start's own assets, so that no data is prepared."""
    if str(first_stage.init_from).startswith(MODEL_URIS):
        raise InputError(
            "an earlier stage's recipe cannot name a URI. "
            f"Give it as init_settings.init_from={first_stage.init_from}."
        )
    if (start := starting_bundle(first_stage.init_from)) is None:
        return
    from densecue.data.prepare import prepare_shards
    from densecue.training.fine_tuning import network_from

    card = first_stage.dataset
    width = prepare_shards(card, output).feature_recipe["width"]
    if width != start.features["width"]:
        raise InputError(
            f"the features of {card.name} are {width} wide, but init_from={start.folder} takes "
            f"{start.features['width']} (encoder: {start.features['encoder']})"
        )
    get_family(first_stage.family).check_start(first_stage.preparation(), start.assets)
    try:
        network_from(start, first_stage, start.assets)
    except InputError as error:
        theirs = differing_settings(first_stage, start).items()
        settings = " ".join(f"{name}={value}" for name, (_, value) in theirs)
        remedy = f"\nThat model has {settings}." if settings else ""
        raise InputError(f"{error}{remedy}") from None
