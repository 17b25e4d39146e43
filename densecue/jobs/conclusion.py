"""End a job in MLflow: register its best model, and attach its summary. It is safe to repeat."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from densecue import storage
from densecue.data.shards import Shards
from densecue.inference.bundle import Bundle
from densecue.jobs.lifecycle import OpenJob
from densecue.jobs.reporting import on_worker
from densecue.runs.champion import Verdict, Videos, challenge, objectives
from densecue.runs.state import TOP, Entry
from densecue.runs.summary_file import SUMMARY
from densecue.tracking.fetching import cached_bundle
from densecue.tracking.links import runs_url, save_view
from densecue.tracking.registry import register
from densecue.tracking.runs import Run, reporting_metrics

logger = logging.getLogger(__name__)


def conclude(
    job: OpenJob, best: Entry, summary: dict[str, Any], documents: list[Path]
) -> dict[str, Any]:
    """The summary with its model."""
    uploader, state, context = job.uploader, job.state, job.context
    bundle, path = state.open_bundle(best), state.folder / SUMMARY

    def score(bundles: Sequence[Path], shards: Shards, videos: Videos) -> list[float]:
        logger.info("Comparing %s with the champion", best.name)
        return on_worker(partial(objectives, bundles, shards, videos), bundles, job)

    def judge(uri: str, label: str) -> Verdict:
        holder = Bundle.open(cached_bundle(uri, context.output))
        return challenge(bundle, holder, label, context.shards, score)

    def finish(runs: dict[str, Run]) -> dict[str, Any]:
        registration = register(uploader.tracker, runs[best.key], bundle, judge)
        model = asdict(registration) | {"uri": registration.uri}
        model["bundle"] = storage.address(bundle.folder)
        tracker = uploader.tracker
        experiment = tracker.experiment(bundle.recipe.dataset)
        link = runs_url(tracker.location, experiment)
        whole = {**summary, "model": model, "runs_url": link}
        storage.write(path, json.dumps(whole, indent=1) + "\n")
        top, baseline, split = runs[TOP], summary["baseline"], summary["reporting"]["split"]
        scores = {"blind": baseline["scores"][split], "probe": (baseline["probe"] or {}).get(split)}
        if best.key != TOP:
            top.tag("best_run_id", runs[best.key].id)
            top.log_metrics({"best_objective": best.objective})
            scores["reporting"] = best.reporting
        top.log_metrics(reporting_metrics(scores, best.recipe))
        top.tag("tokenizer", summary["reporting"]["tokenizer"])
        save_view(tracker.client, experiment)
        for document in (path, *documents):
            top.log_file(document)
        return whole

    return uploader.when_delivered(finish)
