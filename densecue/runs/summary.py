"""`summary.json`: the result of a run or a search, from its ledger."""

from collections.abc import Mapping
from typing import Any

from densecue import storage
from densecue.config.objective import objective_weights
from densecue.config.recipe import Recipe, Validation
from densecue.data.shards import Shards
from densecue.inference.bundle import Bundle
from densecue.report.summary_file import FORMAT_VERSION
from densecue.runs.ledger import TOP, Entry, Ledger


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
