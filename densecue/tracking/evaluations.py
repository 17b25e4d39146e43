"""Record an evaluation as a run, beside the runs that trained on the same data set."""

from collections.abc import Mapping
from pathlib import Path

from densecue.config.recipe import Recipe
from densecue.data.shards import Shards
from densecue.errors import DensecueError
from densecue.tracking.links import runs_url, save_view
from densecue.tracking.location import Location
from densecue.tracking.runs import Tracker, describe, reporting_metrics


def log_evaluation(
    location: Location,
    model: str,
    recipe: Recipe,
    shards: Shards,
    scores: Mapping[str, Mapping[str, float]],
    predictions: Path,
    tags: Mapping[str, str],
) -> dict[str, str]:
    """`recipe` has the card, split and protocol as evaluated. `scores` is by who earned them."""
    tracker, split = Tracker(location), recipe.validation.split
    try:
        tags = {"kind": "evaluation", "model": model, **tags}
        run = tracker.start_run(f"evaluate {recipe.model_name} on {split}", recipe, shards, tags)
        run.log_recipe(recipe)
        run.log_dataset(recipe.dataset, shards, "evaluation")
        run.log_metrics(reporting_metrics(scores, recipe))
        run.log_file(predictions)
        run.set_status("finished", None, None)
        experiment = tracker.experiment(recipe.dataset)
        save_view(tracker.client, experiment)
    except Exception as error:  # HTTP, SQL and storage errors share no base class.
        raise DensecueError(f"{location.shown} did not take it: {describe(error)}") from None
    return {"run_id": run.id, "runs_url": runs_url(location, experiment)}
