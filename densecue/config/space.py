"""Search spaces: a recipe, the settings to vary, and how long to search."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from densecue.config import catalog
from densecue.config.settings import Count, Positive, Seed, Settings, merge

_PREFIX = "search."
_PARAMETER_PREFIX = "search.parameters."


class Parameter(Settings):
    """Either `choices`, or a range from `low` to `high`."""

    choices: Annotated[list[Any], Field(min_length=1)] | None = None
    low: float | None = None
    high: float | None = None
    log: bool = False
    integer: bool = False
    first: Any = None
    """The first trial's value, where it is not the recipe's."""

    @model_validator(mode="after")
    def _choices_or_range(self) -> Self:
        if self.choices is not None:
            if self.low is not None or self.high is not None or self.log or self.integer:
                raise ValueError("give choices or a range, not both")
            if any(isinstance(choice, list | dict) for choice in self.choices):
                raise ValueError("each choice must be a number, a word, true, false or null")
        elif self.low is None or self.high is None:
            raise ValueError("give choices, or both low and high")
        elif self.low >= self.high:
            raise ValueError("low must be below high")
        elif self.log and self.low <= 0:
            raise ValueError("a log range must lie above 0")
        elif self.integer and (self.low % 1 or self.high % 1):
            raise ValueError("an integer range needs whole bounds")
        return self

    @property
    def extremes(self) -> list[Any]:
        """Values that between them show whether every sample is a valid setting."""
        if self.choices is not None:
            return self.choices
        assert self.low is not None
        assert self.high is not None
        return [int(self.low), int(self.high)] if self.integer else [self.low, self.high]

    def holds(self, value: Any) -> bool:
        if self.choices is not None:
            return value in self.choices
        low, high = self.extremes
        return isinstance(value, int | float) and low <= value <= high


class Pruning(Settings):
    """ASHA: at `grace_epochs` times each power of `factor`, the best 1/`factor` go on."""

    enabled: bool = True
    grace_epochs: Count = 2
    factor: Annotated[float, Field(gt=1)] = 3.0


class Reruns(Settings):
    """The best `trials`, and the first, are trained again on `seeds` other seeds."""

    trials: Annotated[int, Field(ge=0)] = 3
    """Only these can win, so with 0 the first trial does."""
    seeds: Annotated[int, Field(ge=0)] = 3


class Space(Settings):
    """A recipe with `parameters` to sample or the `rows` of a table; or other `spaces`."""

    recipe: str = ""
    spaces: list[str] = Field(default_factory=list)
    """Searched together, under this one's budget."""
    settings: dict[str, Any] = Field(default_factory=dict)
    """Changes to the recipe that hold for every trial."""
    parameters: dict[str, Parameter] = Field(default_factory=dict)
    rows: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Each row's changes to the recipe, by its label."""
    baseline: str | None = None
    """The row that the others are compared with. Null means the first."""
    files: dict[str, str | None] = Field(default_factory=dict)
    """Files that the user supplies. A row names one as `$NAME`, and is left out without it."""
    trials: Count | None = 24
    hours: Positive | None = None
    """No trial starts once the search has run this long."""
    random_trials: Count = 8
    """Trials before TPE starts to use their results."""
    max_concurrent: Count | None = None
    pruning: Pruning = Pruning()
    reruns: Reruns = Reruns()
    refit: dict[str, Any] | None = None
    """Train the winner again on all training videos, with these changes, and register that."""
    fewest_videos: Count = 1
    """A smaller tuning split decides nothing: only the recipes train, and the first wins."""
    seed: Seed = 0

    @model_validator(mode="after")
    def _searchable(self) -> Self:
        if self.spaces:
            of_a_part = {"recipe", "parameters", "rows", "files", "pruning", "refit"}
            if own := of_a_part & self.model_fields_set:
                raise ValueError(f"a search over several spaces takes no {min(own)} of its own")
        elif not self.recipe:
            raise ValueError("give a recipe")
        elif bool(self.parameters) == bool(self.rows):
            raise ValueError("give either parameters or rows")
        if self.trials is None and self.hours is None:
            raise ValueError("trials=null needs hours, or the search would never end")
        if self.rows and {"trials", "hours", "random_trials", "pruning"} & self.model_fields_set:
            raise ValueError("every row is trained in full: a grid takes no budget or pruning")
        if self.baseline is not None and self.baseline not in self.rows:
            raise ValueError(f"baseline={self.baseline} is not the label of a row")
        if self.rows and self.refit is not None:
            raise ValueError("a grid has no winner to refit")
        return self


@dataclass(frozen=True)
class SpaceFile:
    space: Space
    path: Path
    overrides: dict[str, Any]
    """The user's changes to the recipe."""


def load_space(name: str, overrides: Mapping[str, Any], beside: Path | None = None) -> SpaceFile:
    """Read a space. Overrides that start with `search.` change it, and the rest its recipe."""
    path = catalog.find("tune_spaces", name, beside)
    values = catalog.read_yaml(path)
    for_recipe = {}
    for key, value in overrides.items():
        if key.startswith(_PARAMETER_PREFIX) and isinstance(values.get("parameters"), dict):
            # The rest of the key is one dotted name. Null takes it out of the search.
            changed = {**values["parameters"], key.removeprefix(_PARAMETER_PREFIX): value}
            if value is None and len(changed) == len(values["parameters"]):
                del changed[key.removeprefix(_PARAMETER_PREFIX)]
            values["parameters"] = changed
        elif key == "search.parameters":
            values["parameters"] = value
        elif key.startswith(_PREFIX):
            values = merge(values, {key.removeprefix(_PREFIX): value})
        else:
            for_recipe[key] = value
    return SpaceFile(Space.parse(values, f"search space {name}", _PREFIX), path, for_recipe)
