"""Score finished models on the reporting split, which nothing has looked at before."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from densecue import storage
from densecue.data.shards import Shards
from densecue.distributed.resources import wait_until_free
from densecue.distributed.tasks import run_task
from densecue.distributed.trial import TrialContext
from densecue.inference.windows import cuts_any
from densecue.runs.ledger import Entry, Ledger

logger = logging.getLogger(__name__)


def score_for_reporting(entries: Sequence[Entry], ledger: Ledger, context: TrialContext) -> None:
    waiting = []
    # Validation has scored this split already, unless windows would change its events.
    recipe = entries[0].recipe
    is_scored = not recipe.validation.tuning_share and not cuts_any(recipe, context.shards)
    for entry in entries:
        if is_scored:
            entry.reporting = entry.best.scores if entry.best else None
        elif entry.reporting is None and (bundle := ledger.bundle(entry)):
            waiting.append((entry, bundle))
    if waiting:
        split = waiting[0][0].recipe.validation.split
        logger.info("Scoring %s on %s", ", ".join(entry.name for entry, _ in waiting), split)
        wait_until_free(context.allocation, waiting[0][0].recipe.resources.start_timeout)
        threads = max(1, int(context.allocation.cpus))
        device = "cuda" if context.allocation.gpus else "cpu"
        work = partial(_score, [bundle for _, bundle in waiting], context.shards, threads, device)
        scored = run_task(work, context.allocation, context.output, with_gpu=True)
        for (entry, _), scores in zip(waiting, scored, strict=True):
            entry.reporting = scores
    ledger.save()


def _score(
    bundles: list[Path], shards: Shards, threads: int, device: str
) -> list[dict[str, float]]:
    import torch

    from densecue.inference import evaluation
    from densecue.inference.bundle import Bundle
    from densecue.inference.captioner import Captioner
    from densecue.metrics import Scorer

    torch.set_num_threads(threads)
    storage.require(shards.folder)
    opened = [Bundle.open(storage.require(folder)) for folder in bundles]
    settings, scored = opened[0].recipe.validation, []
    with Scorer(shards.references(settings.split), settings.protocol, settings.computed) as scorer:
        for bundle in opened:
            predictions = evaluation.predict(
                Captioner(bundle, device), shards.records(settings.split)
            )
            values = scorer.score(predictions).values
            scored.append({name: value for name, value in values.items() if value is not None})
    return scored
