"""The files that a search leaves beside its summary: the winner's recipe, and plots."""

import io
import shlex
from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import yaml
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from densecue import storage
from densecue.config.objective import objective_value
from densecue.config.recipe import Recipe
from densecue.config.settings import merge
from densecue.families import stages
from densecue.runs.state import Entry, JobState
from densecue.search.plan import SPACE, SearchPlan

_FOLDER, _RECIPE = "winner", "winner.yaml"


def _history_png(trials: Sequence[Entry], measure: str, baseline: float) -> bytes:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    finished = [trial for trial in trials if trial.status == "finished"]
    pruned = [trial for trial in trials if trial.status == "pruned"]
    for group, label, marker in ((finished, "finished", "o"), (pruned, "pruned", "x")):
        if group:
            points = [t.number for t in group], [t.objective for t in group]
            axes.scatter(*points, marker=marker, label=label)
    best = list(accumulate((trial.objective for trial in finished), max))
    numbers = [trial.number for trial in finished]
    axes.step([*numbers, trials[-1].number], [*best, best[-1]], where="post", label="best so far")
    axes.axhline(baseline, color="grey", linestyle="--", label="blind guess")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="trial", ylabel=measure)
    axes.legend()
    return _png(figure)


def _importances_png(importances: Mapping[str, float], trials: int) -> bytes:
    figure = Figure(figsize=(7, 1.2 + 0.35 * len(importances)), layout="constrained")
    axes = figure.subplots()
    axes.barh(list(importances), list(importances.values()))
    axes.invert_yaxis()
    axes.set(xlabel=f"importance (PED-ANOVA over {trials} trials)")
    return _png(figure)


def _png(figure: Figure) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=120)
    return stream.getvalue()


def write_winner(
    recipe: Recipe, epochs: list[int], search_folder: Path
) -> tuple[Path, dict[str, str]]:
    """`epochs` has each stage's best. Returns the folder, and the recipe with its command."""
    folder = search_folder / _FOLDER
    path, output = storage.address(folder / _RECIPE), storage.address(search_folder.parent)
    command = shlex.join(["densecue", "train", path, "--output", output])
    chain = stages(recipe)
    start = chain[0].init_from
    for number, (stage, epoch) in enumerate(zip(chain, epochs, strict=True), 1):
        # With the epoch fixed, the reporting split chooses nothing in the new run either.
        changes = {"validation.tuning_share": 0.0, "train.stop_after": epoch, "init_from": start}
        changes["train.patience"] = None
        settings = merge(stage.to_json(), changes)
        del settings["init_settings"], settings["dataset"]["source"]
        if stage.dataset.generator:
            del settings["dataset"]["root"]
        # Each stage is written out, so that the folder needs no other recipe.
        start = _RECIPE if stage is recipe else f"stage{number}.yaml"
        heading = f"# {command}\n# The winner of {search_folder.name}.\n"
        text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
        storage.write(folder / start, heading + text)
    storage.publish(folder)
    return folder, {"recipe": path, "command": command}


def write_documents(
    plan: SearchPlan, state: JobState, winner: Entry, summary: dict[str, Any]
) -> tuple[dict[str, str], list[Path]]:
    """The winner's recipe and its command, for the summary, and the paths of all files."""
    opened = state.open_bundle(winner)
    epochs = [*opened.training["earlier_epochs"], opened.training["epoch"]]
    # With the decoding as it was fitted, since the new run holds out no video to fit it on.
    recipe = plan.trial_recipe(winner.sample).model_copy(
        update={"decoding": opened.recipe.decoding}
    )
    recipe_folder, retraining = write_winner(recipe, epochs, state.folder)
    scored = sum(trial.status in ("finished", "pruned") for trial in state.trials)
    contents = _plots(plan, state, summary) if scored > 1 and not plan.rows else {}
    for name, content in contents.items():
        storage.write(state.folder / name, content)
    return retraining, [recipe_folder, *(state.folder / name for name in contents)]


def _plots(plan: SearchPlan, state: JobState, summary: dict[str, Any]) -> dict[str, bytes]:
    validation = plan.recipe.validation
    split, objective = validation.selection_split, validation.objective
    blind = objective_value(objective, summary["baseline"]["scores"][split])
    measure = f"{objective} on {split} of {plan.recipe.dataset.label} ({validation.protocol})"
    contents = {"history.png": _history_png(state.trials, measure, blind)}
    if summary["importances"]:
        own = summary["trials"][summary["best_trial"]]["settings"].get(SPACE)
        count = sum(t.status != "failed" and t.sample.get(SPACE) == own for t in state.trials)
        contents["importances.png"] = _importances_png(summary["importances"], count)
    return contents
