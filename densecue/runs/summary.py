"""`summary.json`: the result of a run or a search, from its state."""

from collections.abc import Mapping
from typing import Any

from densecue import storage
from densecue.config.objective import objective_weights
from densecue.config.recipe import Recipe, Validation
from densecue.data.shards import Shards
from densecue.metrics import choose_tokenizer
from densecue.runs.state import TOP, Entry, JobState
from densecue.runs.summary_file import FORMAT_VERSION


def job_facts(state: JobState, best: Entry) -> dict[str, Any]:
    """What is known before the job ends."""
    recipe, validation = best.recipe, best.recipe.validation
    return {
        "format_version": FORMAT_VERSION,
        "name": state.folder.name,
        "folder": storage.address(state.folder),
        "family": recipe.family,
        "dataset": recipe.dataset.name,
        "synthetic": recipe.dataset.synthetic,
        "selection": {
            "split": validation.selection_split,
            "tuning_share": validation.tuning_share,
            "objective": validation.objective,
            "protocol": validation.protocol,
            "true_segments": recipe.needs_segments,
        },
        "baseline": state.stored.baseline,
    }


def job_summary(
    state: JobState, recipe: Recipe, shards: Shards, best: Entry, run_ids: Mapping[str, str]
) -> dict[str, Any]:
    validation = recipe.validation
    fitted = state.open_bundle(best).recipe.decoding if best.recipe.decoding.fit else None
    return job_facts(state, best) | {
        "data_fingerprint": shards.fingerprint,
        "run_id": run_ids.get(TOP),
        "reporting": {
            "split": validation.split,
            "scores": best.reporting,
            "tokenizer": choose_tokenizer(shards.references(validation.split)),
            "is_selection_split": validation.select_on_report,
        },
        "loses_to": _losses(best.reporting or {}, state.stored.baseline or {}, validation),
        "fitted_decoding": fitted and fitted.model_dump(exclude={"fit"}),
    }


def _losses(
    scores: dict[str, float], baseline: dict[str, Any], validation: Validation
) -> dict[str, list[str]]:
    """For each baseline, those of CIDEr, F1 and the objective's metrics that it does as well in."""
    baselines = {"blind guess": baseline.get("scores"), "linear probe": baseline.get("probe")}
    metrics = dict.fromkeys(["cider", "f1", *objective_weights(validation.objective)])
    losses = {
        name: [
            m for m in metrics if m in scores and scores[m] <= theirs[validation.split].get(m, -1)
        ]
        for name, theirs in baselines.items()
        if theirs
    }
    return {name: lost for name, lost in losses.items() if lost}


def trial_summaries(state: JobState, run_ids: Mapping[str, str]) -> list[dict[str, Any]]:
    return [
        {"number": trial.number, "chosen_by": trial.origin, "settings": trial.sample}
        | run_summary(state, trial, run_ids)
        for trial in state.trials
    ]


def run_summary(state: JobState, entry: Entry, run_ids: Mapping[str, str]) -> dict[str, Any]:
    best, bundle = entry.best, state.bundle(entry)
    return {
        "status": entry.status,
        "run_id": run_ids.get(entry.key),
        "epochs": len(entry.reports),
        "best_epoch": best and best.epoch,
        "objective": best and best.objective,
        "scores": best and best.scores,
        "bundle": bundle and storage.address(bundle),
        "error": entry.error,
    }
