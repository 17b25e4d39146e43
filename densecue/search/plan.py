"""A search space joined to its recipe: each trial's settings, and the search's identity."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

from densecue.config.card import Card
from densecue.config.recipe import TUNING_SHARE, Recipe, recipe_values
from densecue.config.settings import flatten, lookup, merge
from densecue.config.space import Parameter, Pruning, Reruns, Space, SpaceFile, load_space
from densecue.data.shards import Shards
from densecue.errors import InputError, suggest
from densecue.families import get_family, parse_recipe, sized_values, stages
from densecue.files import fingerprint_path, user_path
from densecue.inference.bundle import Bundle
from densecue.runs.identity import SUPPLIED, run_identity
from densecue.runs.state import TOP, JobState

if TYPE_CHECKING:
    from densecue.families import Profiler, StartFitter

logger = logging.getLogger(__name__)

# Trials compare only on the same data and measure, and all take one share of the cluster.
_FIXED = ("family", "dataset", "validation", "resources", "init_from", "allow")
# The budget, the concurrency and the reruns may change.
_OF_THE_SPACE = {"parameters", "rows", "random_trials", "pruning", "seed"}
SPACE = "space"
"""The key in a sample that names its space, in a search over several."""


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
    parts: dict[str, "SearchPlan"] = field(default_factory=dict)
    """In a search over several spaces, their plans. `recipe` is then the first one's."""
    _recipes: dict[str, Recipe] = field(default_factory=dict, init=False, compare=False)

    @property
    def runs_per_gpu(self) -> int:
        plans = self.parts.values() or [self]
        return min(get_family(plan.recipe.family).runs_per_gpu for plan in plans)

    @property
    def useful_runs(self) -> int:
        """How many trials are worth running at once. TPE learns only from those that have ended."""
        return self.space.max_concurrent or len(self.rows) or (self.space.trials or 2**16) // 2

    def first_samples(self) -> list[dict[str, Any]]:
        """Of the first trial, or of each part's."""
        return [{SPACE: name, **part.first} for name, part in self.parts.items()] or [self.first]

    def trial_recipe(self, sample: Mapping[str, Any]) -> Recipe:
        if self.parts:
            own = {name: value for name, value in sample.items() if name != SPACE}
            recipe = self.parts[sample[SPACE]].trial_recipe(own)
            return recipe.model_copy(update={"dataset": self.recipe.dataset})
        described = ", ".join(f"{name}={value}" for name, value in sample.items())
        if (key := repr(sample)) not in self._recipes:
            source = f"search space {self.name} at {described}"
            self._recipes[key] = parse_recipe(merge(self.recipe.to_json(), sample), source)
        return self._recipes[key]

    def refit_recipe(self, sample: Mapping[str, Any], trained: Bundle) -> Recipe | None:
        """The winner's recipe on all training videos, if its space asks for that."""
        space = self.parts[sample[SPACE]].space if self.parts else self.space
        recipe = self.trial_recipe(sample)
        if space.refit is None or not recipe.validation.tuning_share:
            return None
        # With the epoch and the decoding fixed, the reporting split chooses nothing.
        changes = {
            "validation": {"tuning_share": 0.0, "every": recipe.train.epochs},
            "train": {"stop_after": trained.training["epoch"], "patience": None},
        }
        values = recipe.to_json() | {"decoding": trained.recipe.decoding.to_json()}
        return parse_recipe(merge(merge(values, changes), space.refit), f"{self.name}'s refit")

    def for_tuning_split(self, videos: int) -> "SearchPlan":
        if videos >= self.space.fewest_videos:
            return self
        logger.info(
            "%d tuning videos cannot tell one trial from another (search.fewest_videos), so only "
            "the recipes are trained, and the first of them wins",
            videos,
        )
        budget = {"trials": 1, "reruns": Reruns(trials=0, seeds=0)}
        return replace(self, space=self.space.model_copy(update=budget))

    @property
    def most_epochs(self) -> int:
        searched = self.space.parameters.get("train.epochs")
        return int(max(searched.extremes)) if searched else self.recipe.train.epochs


def plan_search(
    name: str,
    overrides: Mapping[str, Any],
    profile_of: "Profiler | None" = None,
    fit_to_start: "StartFitter" = dict,
) -> SearchPlan:
    """Read a space, and check that each of its parameters is a setting with valid bounds."""

    def recipe_of(file: SpaceFile) -> Recipe:
        values, source = fit_to_start(_recipe_values(file)), f"recipe {file.space.recipe}"
        return parse_recipe(sized_values(values, source, profile_of), source)

    file = _space_file(name, overrides)
    return _with_parts(file, recipe_of) if file.space.spaces else _plan(name, file, recipe_of(file))


def _space_file(name: str, overrides: Mapping[str, Any], beside: Path | None = None) -> SpaceFile:
    """A setting that the user gives is held fixed, unless they also give values to search."""
    file, given = load_space(name, overrides, beside), flatten(overrides)
    held = [
        setting
        for setting in file.space.parameters
        if setting in given
        and not any(f"{key}.".startswith(f"search.parameters.{setting}.") for key in given)
    ]
    if held:
        logger.info("%s holds %s at your value, and searches the rest", name, ", ".join(held))
    if held and len(held) == len(file.space.parameters):
        raise InputError(
            f"search space {name}: your settings hold all that it searches fixed. "
            "Use densecue train, or add search.parameters."
        )
    searched = {key: value for key, value in file.space.parameters.items() if key not in held}
    return replace(file, space=file.space.model_copy(update={"parameters": searched}))


def _recipe_values(file: SpaceFile) -> dict[str, Any]:
    space = file.space
    values = recipe_values(space.recipe, space.settings, file.overrides, beside=file.path)
    # A search always selects, so to hold nothing out is to ask for the reporting split.
    given = flatten(values)
    on_report = (
        given.get("validation.select_on_report") or given.get("validation.tuning_share") == 0
    )
    defaults = {"select_on_report": True} if on_report else {"tuning_share": TUNING_SHARE}
    return merge({"validation": defaults}, values)


def _with_parts(file: SpaceFile, recipe_of: Callable[[SpaceFile], Recipe]) -> SearchPlan:
    """A setting goes to every part, unless it starts with one's name."""
    name, parts = file.path.stem, {}
    given = flatten(file.space.settings) | file.overrides
    stems = {Path(part).stem: part for part in file.space.spaces}
    shared = {key: value for key, value in given.items() if key.partition(".")[0] not in stems}
    for stem, part in stems.items():
        own = {k.removeprefix(f"{stem}."): v for k, v in given.items() if k.startswith(f"{stem}.")}
        part_file = _space_file(part, shared | own, file.path)
        if not part_file.space.parameters:
            raise InputError(f"search space {name}: {part} has no parameters to search")
        values = _recipe_values(part_file)
        card = Card.parse(values.get("dataset", {}), f"search space {part}", "dataset.")
        if card.has_features or not get_family(values.get("family")).recipe_type.NEEDS_FEATURES:
            parts[stem] = _plan(part, part_file, recipe_of(part_file))
        else:
            logger.info("%s is left out: it needs features, and the card has none", part)
    if not parts:
        raise InputError(f"search space {name}: none of its spaces can take this data set")
    first, *others = (_comparable(plan.recipe) for plan in parts.values())
    if differing := [key for other in others for key in first if other.get(key) != first[key]]:
        raise InputError(f"search space {name}: {differing[0]} must be the same in all its spaces")
    plan = SearchPlan(name, file.space, next(iter(parts.values())).recipe, {}, parts=parts)
    return replace(plan, first=plan.first_samples()[0])


def _comparable(recipe: Recipe) -> dict[str, Any]:
    settings = recipe.model_dump(include={"dataset", "validation", "resources"})
    del settings["validation"]["batch_size"], settings["validation"]["every"]
    return flatten(settings)


def _plan(name: str, file: SpaceFile, recipe: Recipe) -> SearchPlan:
    space = file.space
    plan = SearchPlan(file.path.stem, space, recipe, first={})
    for setting in [*space.parameters, *(key for row in space.rows.values() for key in row)]:
        if setting.partition(".")[0] in _FIXED:
            raise InputError(f"search space {name}: {setting} must be the same in every trial")
    if space.rows:
        plan = _with_rows(plan)
        _require_different_rows(plan)
        return plan
    plan.trial_recipe(space.refit or {})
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


def _require_different_rows(plan: SearchPlan) -> None:
    """Only sweeps of different settings may meet, as they do at the recipe's own values."""
    rows = [row for row in plan.rows if not row.missing_files]
    sweeps = Counter(frozenset(row.settings) for row in rows)
    effects = {row.label: _in_effect(plan.trial_recipe(row.settings)) for row in rows}
    for first, second in combinations(rows, 2):
        names = {frozenset(first.settings), frozenset(second.settings)}
        are_two_sweeps = len(names) == 2 and all(own and sweeps[own] > 1 for own in names)
        if effects[first.label] == effects[second.label] and not are_two_sweeps:
            raise InputError(
                f"search space {plan.name}: the rows {first.label!r} and {second.label!r} would "
                f"train the same model on {plan.space.recipe}. What they set is that recipe's "
                "value already, or belongs to a part that is switched off."
            )


def _is_unused(setting: str, recipe: Recipe) -> bool:
    return f"{setting}.".startswith(tuple(f"{name}." for name in recipe.unused_settings()))


def _in_effect(recipe: Recipe) -> dict[str, Any]:
    return {k: v for k, v in flatten(recipe.to_json()).items() if not _is_unused(k, recipe)}


def _with_effect(
    parameters: Mapping[str, Parameter], corners: list[Recipe]
) -> dict[str, Parameter]:
    """Without the parameters that every corner of the space has switched off."""
    kept = {}
    for setting, parameter in parameters.items():
        if all(_is_unused(setting, recipe) for recipe in corners):
            logger.info("%s has no effect with these settings, so it is not searched", setting)
        else:
            kept[setting] = parameter
    return kept


def _recipe_value(recipe: Recipe, setting: str) -> Any:
    if setting.startswith("init_settings."):
        return _recipe_value(stages(recipe)[-2], setting.removeprefix("init_settings."))
    return lookup(recipe.to_json(), setting)


def search_identity(plan: SearchPlan, shards: Shards) -> dict[str, Any]:
    space = plan.space.model_dump(mode="json", include=_OF_THE_SPACE, exclude_defaults=True)
    identity = run_identity(plan.recipe, shards) | flatten({"search": space})
    for name, part in plan.parts.items():
        own = replace(part, recipe=part.recipe.model_copy(update={"dataset": plan.recipe.dataset}))
        identity |= {f"{name}'s {key}": v for key, v in search_identity(own, shards).items()}
    for name, file in plan.space.files.items():
        if file:
            identity[SUPPLIED + name] = fingerprint_path(user_path(file))
    return identity | {"the command": "tune"}


def as_begun(plan: SearchPlan, state: JobState) -> SearchPlan:
    """Today's budget, with the settings and the space that another release stored, if one did."""
    if not state.stored.is_from_another_release:
        return plan
    identity, top = state.stored.identity, state.entries[TOP]
    # It gains no space and no refit, which would give a finished job another model.
    parts = {
        name: replace(part, space=part.space.model_copy(update={"refit": None}))
        for name, part in plan.parts.items()
        if f"{name}'s the command" in identity
    }
    # A part is stored as the settings of its trials. One that has had none starts from today's.
    for trial in state.trials if parts else ():
        part = parts[name := trial.sample[SPACE]]
        if trial.origin == "first":
            searched = {"parameters": _stored_parameters(identity, f"{name}'s ")}
            space = part.space.model_copy(update=searched)
            parts[name] = replace(part, space=space, recipe=trial.as_begun(part.recipe))
    stored = {name: top.space[name] for name in _OF_THE_SPACE}
    stored |= {"refit": None, "fewest_videos": 1}
    stored["parameters"] = _stored_parameters(identity, "")
    stored["pruning"] = Pruning(**stored["pruning"])
    space = plan.space.model_copy(update=stored)
    plan = replace(plan, space=space, recipe=top.as_begun(plan.recipe), parts=parts)
    return _with_rows(plan) if space.rows else plan


def _stored_parameters(identity: dict[str, Any], prefix: str) -> dict[str, Parameter]:
    fields: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, value in identity.items():
        if name.startswith(start := f"{prefix}search.parameters."):
            setting, _, field = name.removeprefix(start).rpartition(".")
            fields[setting][field] = value
    return {setting: Parameter(**values) for setting, values in fields.items()}
