"""The model families, and recipes checked against the family that they name."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from densecue.config.recipe import Recipe, recipe_values
from densecue.config.settings import lookup
from densecue.errors import InputError, suggest
from densecue.families.interface import Family

NAMES = ("mccl", "sali4vid")


def get_family(name: Any) -> Family[Any, Any]:
    if name not in NAMES:
        raise InputError(f"family={name!r}: there is no such family. {suggest(str(name), NAMES)}")
    family: Family[Any, Any] = import_module(f"{__name__}.{name}").FAMILY
    return family


def parse_recipe(values: Mapping[str, Any], source: str) -> Recipe:
    recipe: Recipe = get_family(values.get("family")).recipe_type.parse(values, source)
    return recipe


def load_recipe(name: str, *changes: Mapping[str, Any], beside: Path | None = None) -> Recipe:
    """A recipe by name or path. Later `changes` win over earlier ones, and all over the file."""
    return parse_recipe(recipe_values(name, *changes, beside=beside), f"recipe {name}")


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
        shared = ("resources", "validation.split", "validation.tuning_share", *later.INHERITED)
        inherited = {name: lookup(own, name) for name in shared}
        values = recipe_values(later.init_from, inherited, later.init_settings)
        chain.insert(0, parse_recipe({**values, "dataset": own["dataset"]}, later.init_from))
    return chain
