"""What `train --dry-run` and `tune --dry-run` print: the resolved settings, and the plan."""

from pathlib import Path
from typing import Any

import yaml

from densecue.cli.result import Result
from densecue.config.card import TRAIN_SPLIT
from densecue.config.recipe import Recipe
from densecue.data.prepare import prepare_shards
from densecue.data.tuning import hold_out
from densecue.families import stages
from densecue.search.plan import SearchPlan
from densecue.training.order import steps_per_epoch

_CLOSING = "# Nothing was trained. The data's shards are written, and the real run will find them."


def of_run(recipe: Recipe, output: Path) -> Result:
    data = _run(recipe, output)
    return Result(data, _as_yaml(data))


def of_searches(plans: list[SearchPlan], output: Path) -> Result:
    data = {"searches": [_search(plan, output) for plan in plans]}
    return Result(data, _as_yaml(data))


def _search(plan: SearchPlan, output: Path) -> dict[str, Any]:
    space = plan.space.model_dump(mode="json", exclude_none=True, exclude={"settings"})
    search = {"name": plan.name, "search": {k: v for k, v in space.items() if v not in ({}, [])}}
    if plan.parts:
        return search | {"spaces": [_search(part, output) for part in plan.parts.values()]}
    return search | {"first_trial": _run(plan.trial_recipe(plan.first), output)}


def _run(recipe: Recipe, output: Path) -> dict[str, Any]:
    validation = recipe.validation
    shards = hold_out(prepare_shards(recipe.dataset, output), validation.tuning_share)

    def videos(split: str) -> str:
        return f"{shards.split(split)['videos']} videos of {split}"

    settings, chain = recipe.to_json(), stages(recipe)
    del settings["dataset"]["source"]
    training = shards.split(TRAIN_SPLIT)["videos"]
    plan = {
        "starts_from": chain[0].init_from or "new weights",
        "trains_on": videos(TRAIN_SPLIT),
        "stages": [
            {
                "epochs": stage.train.last_epoch,
                "steps_per_epoch": steps_per_epoch(training, stage.train),
            }
            for stage in chain
        ],
        "selects_by": f"{validation.objective} on {videos(validation.selection_split)}",
        "reports_on": videos(validation.split),
        "registers": recipe.model_name,
    }
    return {"settings": settings, "plan": plan}


def _as_yaml(data: dict[str, Any]) -> str:
    text = yaml.safe_dump(data, sort_keys=False, allow_unicode=True, default_flow_style=False)
    return text + _CLOSING
