"""The model families, and recipes checked against the family that they name."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from densecue import plugins
from densecue.config.card import Card
from densecue.config.recipe import CHECKPOINT_SUFFIXES, RECIPE_SUFFIXES, Recipe, recipe_values
from densecue.config.settings import flatten, lookup, merge
from densecue.errors import InputError, suggest
from densecue.families.interface import Family, Sizes, auto_settings

if TYPE_CHECKING:
    from densecue.data.profile import Profile

    Profiler = Callable[[Card], Profile]
    StartFitter = Callable[[Mapping[str, Any]], Mapping[str, Any]]
    """Fits a recipe's unchecked settings to the model that they start from."""

logger = logging.getLogger(__name__)

NAMES = ("framewise", "mccl", "sali4vid", "spanwise")


def get_family(name: Any) -> Family[Any, Any]:
    if name in NAMES:
        family = import_module(f"{__name__}.{name}").FAMILY
    elif name in (added := plugins.names(plugins.FAMILIES)):
        family = plugins.load(plugins.FAMILIES, name)
    else:
        raise InputError(
            f"family={name!r}: there is no such family. {suggest(str(name), [*NAMES, *added])} "
            "If a package adds it, install that package."
        )
    if not isinstance(family, Family):
        raise InputError(f"the entry point {name} must name an instance of densecue.extend.Family")
    return family


def parse_recipe(values: Mapping[str, Any], source: str) -> Recipe:
    family = get_family(values.get("family"))
    recipe: Recipe = family.recipe_type.parse(values, source)
    if (recipe.init_from or "").endswith(CHECKPOINT_SUFFIXES) and not family.imports_checkpoints:
        raise InputError(
            f"{source}: init_from: {recipe.family} starts from a bundle or a recipe, "
            "not a .pth file"
        )
    return recipe


def load_recipe(
    name: str,
    *changes: Mapping[str, Any],
    beside: Path | None = None,
    profile_of: Profiler | None = None,
    fit_to_start: StartFitter = dict,
) -> Recipe:
    """A recipe by name or path. Later `changes` win over earlier ones, and all over the file."""
    source, values = f"recipe {name}", recipe_values(name, *changes, beside=beside)
    return parse_recipe(sized_values(fit_to_start(values), source, profile_of), source)


def sized_values(values: Mapping[str, Any], source: str, profile_of: Profiler | None) -> Any:
    """A recipe's unchecked settings, with a value in place of each `auto`.

    The values for an earlier stage's own `auto` settings go to `init_settings`.
    """
    if profile_of is None:
        return values
    values = merge(values, _sizes(values, source, profile_of))
    if str(start := values.get("init_from")).endswith(RECIPE_SUFFIXES):
        groups = tuple(
            f"{name}." for name in get_family(values.get("family")).recipe_type.INHERITED
        )
        inherited = {k: v for k, v in flatten(values).items() if f"{k}.".startswith(groups)}
        earlier = recipe_values(str(start), inherited, values.get("init_settings", {}))
        earlier["dataset"] = values.get("dataset", {})
        if chosen := _sizes(earlier, f"the first stage of {source}", profile_of):
            values = merge(values, {"init_settings": chosen})
    return values


def _sizes(values: Mapping[str, Any], source: str, profile_of: Profiler) -> dict[str, Any]:
    if not (names := auto_settings(values)):
        return {}
    family, sizes = get_family(values.get("family")), Sizes(values)
    family.size(profile_of(Card.parse(values.get("dataset", {}), source, "dataset.")), sizes)
    for name in names:
        if name not in sizes.chosen:
            raise InputError(f"{source}: {name} has no rule for auto. Give it a value.")
    chosen = " ".join(f"{name}={json.dumps(value)}" for name, value in sizes.chosen.items())
    logger.info("Sized %s from the training split: %s", source, chosen)
    return sizes.chosen


def stages(recipe: Recipe) -> list[Recipe]:
    """The recipes to train, in order: those that `init_from` leads to, then `recipe` itself."""
    chain, seen = [recipe], set()
    while chain[0].starts_from_recipe:
        later = chain[0]
        assert later.init_from is not None
        if later.init_from in seen:
            raise InputError(f"init_from leads from {later.init_from} back to itself")
        seen.add(later.init_from)
        values = recipe_values(later.init_from)
        if values.get("family") != later.family:
            raise InputError(f"init_from={later.init_from} is not a {later.family} recipe")
        own = later.to_json()
        splits = ("validation.split", "validation.tuning_share", "validation.select_on_report")
        shared = ("resources", "allow", *splits, *later.INHERITED)
        inherited = {name: lookup(own, name) for name in shared}
        values = recipe_values(later.init_from, inherited, later.init_settings)
        chain.insert(0, parse_recipe({**values, "dataset": own["dataset"]}, later.init_from))
    return chain
