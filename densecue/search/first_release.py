"""Continue a job that the first release began from a shipped MCCL recipe or space.

Those files have changed since, so the same command would now be another job.
"""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

from densecue import storage
from densecue.config.recipe import Recipe
from densecue.config.settings import merge
from densecue.errors import InputError
from densecue.families import parse_recipe
from densecue.files import read_versioned
from densecue.runs.identity import migrated
from densecue.runs.ledger import FORMAT_VERSION, STATE, TOP
from densecue.search.plan import SearchPlan

logger = logging.getLogger(__name__)

JobT = TypeVar("JobT", bound=Recipe | SearchPlan)

_AS_PRINTED = {"loss.location_giou_weight": 0.0}
_LATER_PARAMETERS = (*_AS_PRINTED, "loss.counter", "loss.overlap_weight", "model.caption_queries")
_LATER_ROW = "as printed"


def as_begun(
    job: JobT, output: Path, name: str | None, identify: Callable[[JobT], dict[str, Any]]
) -> JobT:
    """`job`, or its earlier form if the first release left that in `output` to be continued."""
    recipe = job.recipe if isinstance(job, SearchPlan) else job
    if recipe.family != "mccl":
        return job
    for folder, stored in _older_jobs(output, name):
        for form in cast(list[JobT], _forms(job)):
            identity = identify(form)
            if migrated(stored, identity) != identity:
                continue
            if form is not job:
                logger.warning(
                    "Warning: an earlier densecue began %s, which goes on with the settings that "
                    "it shipped. For today's, give another --name.",
                    storage.address(folder),
                )
            return form
    return job


def _older_jobs(output: Path, name: str | None) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The named job, or all unfinished ones, with their identities."""
    for folder in [output / name] if name else map(output.joinpath, sorted(storage.names(output))):
        try:
            if not storage.fetch(folder / STATE):
                continue
            state = read_versioned(folder / STATE, "job state", FORMAT_VERSION)
        except (InputError, NotADirectoryError):
            continue
        is_finished = state.get("entries", {}).get(TOP, {}).get("status") == "finished"
        if not state.get("begun_by") and (name or not is_finished):
            yield folder, state.get("identity", {})


def _as_printed(recipe: Recipe) -> Recipe:
    return parse_recipe(merge(recipe.to_json(), _AS_PRINTED), "recipe")


def _forms(job: Recipe | SearchPlan) -> list[Recipe | SearchPlan]:
    """Today's, and those that the same command may have had."""
    if isinstance(job, SearchPlan):
        return [job, *_earlier_plans(job)]
    return [job, _as_printed(job)]


def _earlier_plans(job: SearchPlan) -> list[SearchPlan]:
    space = job.space
    parameters = {k: v for k, v in space.parameters.items() if k not in _LATER_PARAMETERS}
    rows = {label: row for label, row in space.rows.items() if _LATER_ROW not in label}
    plan = replace(
        job,
        space=space.model_copy(update={"parameters": parameters, "rows": rows}),
        first={name: job.first[name] for name in parameters},
        rows=[row for row in job.rows if row.label in rows],
    )
    return [plan, replace(plan, recipe=_as_printed(plan.recipe))]
