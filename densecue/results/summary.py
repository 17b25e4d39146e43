"""`summary.json`: the result of a run or a search, from its ledger."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from densecue import storage
from densecue.config.objective import objective_value, objective_weights
from densecue.config.recipe import Recipe, Validation
from densecue.data.shards import Shards
from densecue.families.trials import SearchPlan
from densecue.inference.bundle import Bundle
from densecue.report.summary import FORMAT_VERSION
from densecue.results.ledger import TOP, Entry, Ledger
from densecue.results.ranking import Ranking, Spread, difference_interval, spreads

_FIRST = "the paper's setting (trial 0, the recipe as given)"


def job_summary(
    ledger: Ledger, recipe: Recipe, shards: Shards, best: Entry, run_ids: Mapping[str, str]
) -> dict[str, Any]:
    validation = recipe.validation
    selects = best.key != TOP or recipe.keeps_best_epoch
    return {
        "format_version": FORMAT_VERSION,
        "name": ledger.folder.name,
        "folder": storage.address(ledger.folder),
        "family": best.recipe.family,
        "dataset": recipe.dataset.name,
        "synthetic": recipe.dataset.synthetic,
        "data_fingerprint": shards.fingerprint,
        "run_id": run_ids.get(TOP),
        "selection": {
            "split": validation.selection_split,
            "tuning_share": validation.tuning_share,
            "objective": validation.objective,
            "protocol": validation.protocol,
            "true_segments": recipe.needs_segments,
        },
        "reporting": {
            "split": validation.split,
            "scores": best.reporting,
            "is_selection_split": selects and not validation.tuning_share,
        },
        "baseline": ledger.state.baseline,
        "loses_to": _losses(best.reporting or {}, ledger.state.baseline or {}, validation),
        "fitted_decoding": _fitted_decoding(ledger, best),
    }


def _losses(
    scores: dict[str, float], baseline: dict[str, Any], validation: Validation
) -> dict[str, list[str]]:
    """For each baseline, those of CIDEr, F1 and the objective's metrics that it does as well in."""
    rivals = {"blind guess": baseline.get("scores"), "linear probe": baseline.get("probe")}
    metrics = dict.fromkeys(["cider", "f1", *objective_weights(validation.objective)])
    losses = {
        name: [
            m for m in metrics if m in scores and scores[m] <= rival[validation.split].get(m, -1)
        ]
        for name, rival in rivals.items()
        if rival
    }
    return {name: lost for name, lost in losses.items() if lost}


def _fitted_decoding(ledger: Ledger, best: Entry) -> dict[str, Any] | None:
    if not (best.recipe.decoding.fit and (folder := ledger.bundle(best))):
        return None
    return Bundle.open(storage.require(folder)).recipe.decoding.model_dump(exclude={"fit"})


def run_summary(ledger: Ledger, entry: Entry, run_ids: Mapping[str, str]) -> dict[str, Any]:
    best, bundle = entry.best, ledger.bundle(entry)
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


def trial_summaries(ledger: Ledger, run_ids: Mapping[str, str]) -> list[dict[str, Any]]:
    return [
        {"number": trial.number, "chosen_by": trial.origin, "settings": trial.sample}
        | run_summary(ledger, trial, run_ids)
        for trial in ledger.trials
    ]


def rerun_summary(ledger: Ledger, plan: SearchPlan, winner: Entry) -> dict[str, Any] | None:
    ranking, validation = Ranking(ledger, plan.space), plan.recipe.validation
    rows, reported = [], {}
    for trial in ranking.candidates:
        reruns = ranking.reruns(trial)
        objectives = [entry.objective for entry in reruns]
        row: dict[str, Any] = {"trial": trial.number, "is_first": trial.number == 0}
        row |= {"objectives": objectives, "failed": len(ranking.reruns(trial, "failed"))}
        row |= asdict(Spread.of(objectives)) if reruns else {"mean": None, "sd": None}
        # For these two alone: seeing the others' would invite a choice on the reporting split.
        if trial.number in (0, winner.number):
            scored = [entry.reporting for entry in reruns if entry.reporting]
            row["reporting"] = spreads(scored)
            reported[trial.number] = [objective_value(validation.objective, s) for s in scored]
        rows.append(row)
    if not (seeds := max(len(row["objectives"]) + row["failed"] for row in rows)):
        return None
    measure = f"{validation.objective} on {validation.split}"
    return {
        "split": validation.selection_split,
        "seeds": seeds,
        "candidates": rows,
        **verdict(
            winner.number, reported[winner.number], reported.get(0, []), measure, _first(plan)
        ),
    }


def _first(plan: SearchPlan) -> str:
    if not plan.recipe.decoding.fit:
        return _FIRST
    return f"{plan.recipe.family}'s recipe as given (trial 0)"


def verdict(
    winner: int, ours: list[float], first: list[float], measure: str, start: str = _FIRST
) -> dict[str, Any]:
    if winner == 0:
        return {"within_noise": True, "verdict": f"No trial beat {start}."}
    if min(len(ours), len(first)) < 2:
        text = f"Too few reruns finished to tell the winner from {start}."
        return {"within_noise": None, "verdict": text}
    low, high = difference_interval(ours, first)
    relation = "better than" if low > 0 else "worse than" if high < 0 else "within noise of"
    return {
        "within_noise": low <= 0 <= high,
        "verdict": (
            f"The winner, trial {winner}, is {relation} {start}: {measure} is "
            f"{Spread.of(ours)} against {Spread.of(first)}, and the 95% interval of the "
            f"difference is {low:+.2f} to {high:+.2f}."
        ),
    }
