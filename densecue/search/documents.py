"""The files that a search leaves beside its summary: the winner's recipe, and plots or a table."""

from pathlib import Path
from typing import Any

from densecue import storage
from densecue.config.objective import objective_value
from densecue.runs.state import Entry, JobState
from densecue.search import grid, plots
from densecue.search.plan import SPACE, SearchPlan
from densecue.search.winner import write_winner


def write_documents(
    plan: SearchPlan, state: JobState, winner: Entry, summary: dict[str, Any]
) -> tuple[dict[str, Any], list[Path]]:
    """What they add to the summary, and their paths."""
    opened = state.open_bundle(winner)
    epochs = [*opened.training["earlier_epochs"], opened.training["epoch"]]
    # With the decoding as it was fitted, since the new run holds out no video to fit it on.
    recipe = plan.trial_recipe(winner.sample).model_copy(
        update={"decoding": opened.recipe.decoding}
    )
    recipe_folder, retraining = write_winner(recipe, epochs, state.folder)
    rows = grid.table_rows(plan, state) if plan.rows else None
    contents = _tables(plan, rows) if rows else _plots(plan, state, summary)
    for name, content in contents.items():
        storage.write(state.folder / name, content)
    paths = [recipe_folder, *(state.folder / name for name in contents)]
    return {"winner": retraining, "table": rows}, paths


def _tables(plan: SearchPlan, rows: list[dict[str, Any]]) -> dict[str, str | bytes]:
    validation, data = plan.recipe.validation, plan.recipe.dataset.label
    caption = (
        f"{plan.name}: {validation.split} of {data}, protocol {validation.protocol}. Mean ± sample "
        f"deviation over seeds; each run's epoch was chosen on {validation.selection_split}."
    )
    context = {"dataset": data, "split": validation.split, "protocol": validation.protocol}
    return {"table.md": grid.as_markdown(rows, caption), "table.csv": grid.as_csv(rows, context)}


def _plots(plan: SearchPlan, state: JobState, summary: dict[str, Any]) -> dict[str, str | bytes]:
    validation = plan.recipe.validation
    split, objective = validation.selection_split, validation.objective
    blind = objective_value(objective, summary["baseline"]["scores"][split])
    measure = f"{objective} on {split} of {plan.recipe.dataset.label} ({validation.protocol})"
    contents: dict[str, str | bytes] = {
        "history.png": plots.history_png(state.trials, measure, blind)
    }
    if summary["importances"]:
        own = summary["trials"][summary["best_trial"]]["settings"].get(SPACE)
        count = sum(t.status != "failed" and t.sample.get(SPACE) == own for t in state.trials)
        contents["importances.png"] = plots.importances_png(summary["importances"], count)
    return contents
