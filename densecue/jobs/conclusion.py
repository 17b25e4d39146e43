"""End a job in MLflow: register its best model, and attach its summary. It is safe to repeat."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from densecue import storage
from densecue.inference.bundle import Bundle
from densecue.report.summary_file import SUMMARY
from densecue.runs.ledger import TOP, Entry, Ledger
from densecue.tracking.links import runs_url, save_view
from densecue.tracking.registry import register
from densecue.tracking.runs import Run
from densecue.tracking.uploader import Uploader, reporting_metrics


def conclude(
    uploader: Uploader, ledger: Ledger, best: Entry, summary: dict[str, Any], documents: list[Path]
) -> dict[str, Any]:
    """The summary with its model."""
    folder = ledger.bundle(best)
    assert folder is not None
    bundle, path = Bundle.open(storage.require(folder)), ledger.folder / SUMMARY

    def finish(runs: dict[str, Run]) -> dict[str, Any]:
        registration = register(uploader.tracker, runs[best.key], bundle)
        model = {**asdict(registration), "uri": registration.uri, "bundle": storage.address(folder)}
        tracker = uploader.tracker
        experiment = tracker.experiment(bundle.recipe.dataset)
        link = runs_url(tracker.location, experiment)
        whole = {**summary, "model": model, "runs_url": link}
        storage.write(path, json.dumps(whole, indent=1) + "\n")
        top, baseline, split = runs[TOP], summary["baseline"], summary["reporting"]["split"]
        metrics = reporting_metrics("blind", baseline["scores"][split], best)
        if probe := (baseline.get("probe") or {}).get(split):
            metrics |= reporting_metrics("probe", probe, best)
        if best.key != TOP:
            top.tag("best_run_id", runs[best.key].id)
            metrics |= reporting_metrics("reporting", summary["reporting"]["scores"], best)
            metrics["best_objective"] = best.objective
        top.log_metrics(metrics)
        save_view(tracker.client, experiment)
        for document in (path, *documents):
            top.log_file(document)
        return whole

    return uploader.when_delivered(finish)
