"""A search space joined to its recipe: the settings of any trial."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from densecue.config.recipe import Recipe, recipe_values
from densecue.config.settings import flatten, lookup, merge
from densecue.config.space import Parameter, Space, load_space
from densecue.errors import InputError, suggest
from densecue.families import parse_recipe, stages

logger = logging.getLogger(__name__)

# Trials compare only on the same data and measure, and all take one share of the cluster.
_FIXED = ("family", "dataset", "validation", "resources", "init_from")
_TUNING_SHARE = 0.15


@dataclass(frozen=True)
class Row:
    label: str
    settings: dict[str, Any]
    missing_files: list[str]
    """Those of the space's `files` that it needs, and that the user did not give."""


@dataclass(frozen=True)
class SearchPlan:
    name: str
    space: Space
    recipe: Recipe
    first: dict[str, Any]
    """The first trial's sample."""
    rows: list[Row] = field(default_factory=list)
    """Instead of samples, in a grid."""

    def trial_recipe(self, sample: Mapping[str, Any]) -> Recipe:
        described = ", ".join(f"{name}={value}" for name, value in sample.items())
        source = f"search space {self.name} at {described}"
        return parse_recipe(merge(self.recipe.to_json(), sample), source)

    @property
    def most_epochs(self) -> int:
        searched = self.space.parameters.get("train.epochs")
        return int(max(searched.extremes)) if searched else self.recipe.train.epochs


def plan_search(name: str, overrides: Mapping[str, Any]) -> SearchPlan:
    """Read a space, and check that each of its parameters is a setting with valid bounds."""
    file = load_space(name, overrides)
    space = file.space
    values = recipe_values(space.recipe, space.settings, file.overrides, beside=file.path)
    values = merge({"validation": {"tuning_share": _TUNING_SHARE}}, values)
    recipe = parse_recipe(values, f"recipe {space.recipe}")
    plan = SearchPlan(file.path.stem, space, recipe, first={})
    for setting in [*space.parameters, *(key for row in space.rows.values() for key in row)]:
        if setting.partition(".")[0] in _FIXED:
            raise InputError(f"search space {name}: {setting} must be the same in every trial")
    if space.rows:
        return _with_rows(plan)
    corners: list[Recipe] = []
    for setting, parameter in space.parameters.items():
        for value in parameter.extremes:
            corners.append(stages(plan.trial_recipe({setting: value}))[-1])
    parameters = _with_effect(space.parameters, corners)
    if not parameters:
        raise InputError(f"search space {name}: these settings leave nothing to search")
    plan = replace(plan, space=space.model_copy(update={"parameters": parameters}))
    for setting, parameter in parameters.items():
        first = parameter.first
        if first is None or setting in file.overrides:
            first = _recipe_value(recipe, setting)
        if not parameter.holds(first):
            raise InputError(
                f"search space {name}: the first trial's {setting}={first} lies outside the values "
                f"searched. To hold it fixed, add search.parameters.{setting}=null."
            )
        if setting in file.overrides:
            logger.warning(
                "%s is searched, so only the first trial takes your value. "
                "To hold it fixed, add search.parameters.%s=null.",
                *(setting, setting),
            )
        plan.first[setting] = first
    return plan


def _with_rows(plan: SearchPlan) -> SearchPlan:
    files, rows = plan.space.files, []
    unused = set(files)
    for label, changes in plan.space.rows.items():
        settings, missing = flatten(changes), []
        for setting, value in settings.items():
            if isinstance(value, str) and value.startswith("$"):
                if value[1:] not in files:
                    raise InputError(f"search space {plan.name}: {value} is not among its files")
                unused.discard(value[1:])
                settings[setting] = files[value[1:]]
                missing += [] if settings[setting] else [value[1:]]
        stages(plan.trial_recipe(settings))
        rows.append(Row(label, settings, missing))
    if unused:
        hint = suggest(min(unused), sorted(set(files) - unused))
        raise InputError(f"search space {plan.name}: no row uses the file {min(unused)}. {hint}")
    if all(row.missing_files for row in rows):
        raise InputError(f"search space {plan.name}: give search.files.{rows[0].missing_files[0]}")
    return replace(plan, rows=rows)


def _with_effect(
    parameters: Mapping[str, Parameter], corners: list[Recipe]
) -> dict[str, Parameter]:
    """Without the parameters that every corner of the space has switched off."""
    unused = [tuple(f"{name}." for name in recipe.unused_settings()) for recipe in corners]
    kept = {}
    for setting, parameter in parameters.items():
        if all(f"{setting}.".startswith(names) for names in unused):
            logger.warning("%s has no effect with these settings, so it is not searched", setting)
        else:
            kept[setting] = parameter
    return kept


def _recipe_value(recipe: Recipe, setting: str) -> Any:
    if setting.startswith("init_settings."):
        return _recipe_value(stages(recipe)[-2], setting.removeprefix("init_settings."))
    return lookup(recipe.to_json(), setting)
