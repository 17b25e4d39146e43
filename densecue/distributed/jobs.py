"""The two jobs, `train` and `tune`, from checked settings to a registered model."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from densecue.config.recipe import Recipe
from densecue.data.prepare import locate, prepare_shards
from densecue.distributed.journal import Journal
from densecue.distributed.mailbox import Mailbox
from densecue.distributed.resources import allocate, live_nodes
from densecue.distributed.search import Search
from densecue.distributed.stages import Workshop
from densecue.distributed.storage import require_shared
from densecue.errors import DensecueError
from densecue.families import stages
from densecue.families.trials import SearchPlan
from densecue.files import write_json
from densecue.inference.bundle import Bundle
from densecue.tracking.location import Location
from densecue.tracking.registry import register
from densecue.tracking.runs import Run, Tracker

logger = logging.getLogger(__name__)

SUMMARY_FORMAT_VERSION = 1


def _set_up(recipe: Recipe, output: Path) -> tuple[Recipe, Workshop, Tracker]:
    """Whatever can fail quickly comes before whatever is slow."""
    allocation = allocate(recipe.resources, live_nodes())
    mailbox = Mailbox()
    require_shared(output)
    tracker = Tracker(Location.of(output))
    recipe = recipe.model_copy(update={"dataset": locate(recipe.dataset, output)})
    shards = prepare_shards(recipe.dataset, output)
    logger.info("%s", shards.describe())
    return recipe, Workshop(shards, output, allocation, mailbox), tracker


@contextmanager
def _ending(run: Run | Journal) -> Iterator[None]:
    """Leave the run with a true status, however the block ends."""
    try:
        yield
    except Exception as error:
        run.end("failed", str(error))
        raise
    except BaseException:
        run.end("interrupted")
        raise
    run.end("finished")


def train(recipe: Recipe, output: Path, folder: Path) -> dict[str, Any]:
    recipe, workshop, tracker = _set_up(recipe, output)
    logger.info("Training on %s", workshop.allocation)
    journal = Journal(folder.name, recipe, folder, tracker, workshop.shards)
    with _ending(journal):
        for message in workshop.run_apart(stages(recipe), folder):
            journal.record(message)
        summary = _summarise(recipe, workshop, folder, {**journal.summary(), "status": "finished"})
        return _register(tracker, journal, journal.run, summary)


def tune(plan: SearchPlan, output: Path, folder: Path) -> dict[str, Any]:
    recipe, workshop, tracker = _set_up(plan.recipe, output)
    plan = replace(plan, recipe=recipe)
    parent = tracker.start_run(folder.name, recipe, workshop.shards)
    with _ending(parent):
        parent.log_recipe(recipe)
        parent.log_settings({"search": plan.space.model_dump(mode="json", exclude_none=True)})
        search = Search(plan, workshop, folder, tracker, parent)
        search.run()
        finished = {n: j for n, j in sorted(search.journals.items()) if j.status == "finished"}
        if not finished:
            reason = next(iter(search.errors.values()), "all were stopped early")
            raise DensecueError(f"no trial finished, so no model is registered: {reason}")
        best = max(finished, key=lambda number: finished[number].reports[-1].best_objective)
        parent.log_metrics({"best_objective": finished[best].reports[-1].best_objective})
        parent.tag("best_run_id", finished[best].run.id)
        details = {
            "run_id": parent.id,
            "trials": [
                {
                    "number": number,
                    "chosen_by": search.configs[number]["origin"],
                    "settings": search.configs[number]["sample"],
                    **journal.summary(),
                }
                for number, journal in sorted(search.journals.items())
            ],
            "best_trial": best,
        }
        summary = _summarise(recipe, workshop, folder, details)
        return _register(tracker, finished[best], parent, summary)


def _register(tracker: Tracker, best: Journal, top: Run, summary: dict[str, Any]) -> dict[str, Any]:
    """The summary with its model. It is on disk first, in case the registry fails."""
    path = Path(summary["folder"]) / "summary.json"
    write_json(path, {**summary, "model": None})
    registration = register(tracker, best.run, Bundle.open(best.bundle))
    model = {**asdict(registration), "uri": registration.uri, "bundle": str(best.bundle)}
    summary = {**summary, "model": model}
    write_json(path, summary)
    top.log_json(path.name, summary)
    return summary


def _summarise(
    recipe: Recipe, workshop: Workshop, folder: Path, details: dict[str, Any]
) -> dict[str, Any]:
    return {
        "format_version": SUMMARY_FORMAT_VERSION,
        "name": folder.name,
        "folder": str(folder),
        "family": recipe.family,
        "dataset": recipe.dataset.name,
        "synthetic": recipe.dataset.synthetic,
        "data_fingerprint": workshop.shards.fingerprint,
        "selection": {
            "split": recipe.validation.split,
            "objective": recipe.validation.objective,
            "protocol": recipe.validation.protocol,
            "true_segments": recipe.needs_segments,
        },
        **details,
    }
