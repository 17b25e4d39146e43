"""What makes two commands the same search: its recipe's identity, and its space."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from densecue.config.settings import flatten
from densecue.config.space import Parameter, Pruning
from densecue.data.shards import Shards
from densecue.files import fingerprint_path, user_path
from densecue.runs.identity import SUPPLIED, run_identity
from densecue.runs.state import TOP, JobState
from densecue.search.plan import SPACE, SearchPlan, with_rows

# The budget, the concurrency and the reruns may change.
_OF_THE_SPACE = {"parameters", "rows", "random_trials", "pruning", "seed"}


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
    parts = dict(plan.parts)
    # A part is stored as the settings of its trials. One that has had none starts from today's.
    for trial in state.trials if parts else ():
        part = plan.parts[name := trial.sample[SPACE]]
        if trial.origin == "first":
            searched = {"parameters": _stored_parameters(identity, f"{name}'s ")}
            space = part.space.model_copy(update=searched)
            parts[name] = replace(part, space=space, recipe=trial.as_begun(part.recipe))
    stored = {name: top.space[name] for name in _OF_THE_SPACE}
    stored["parameters"] = _stored_parameters(identity, "")
    stored["pruning"] = Pruning(**stored["pruning"])
    space = plan.space.model_copy(update=stored)
    plan = replace(plan, space=space, recipe=top.as_begun(plan.recipe), parts=parts)
    return with_rows(plan) if space.rows else plan


def _stored_parameters(identity: dict[str, Any], prefix: str) -> dict[str, Parameter]:
    fields: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, value in identity.items():
        if name.startswith(start := f"{prefix}search.parameters."):
            setting, _, field = name.removeprefix(start).rpartition(".")
            fields[setting][field] = value
    return {setting: Parameter(**values) for setting, values in fields.items()}
