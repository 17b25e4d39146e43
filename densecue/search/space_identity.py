"""What makes two commands the same search: its recipe's identity, and its space."""

from dataclasses import replace
from typing import Any

from densecue.config.settings import flatten
from densecue.data.shards import Shards
from densecue.files import fingerprint_path, user_path
from densecue.runs.identity import SUPPLIED, run_identity
from densecue.search.plan import SearchPlan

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
