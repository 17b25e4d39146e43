"""Prepare a recipe's examples with Ray Data: a pool of actors maps over the feature shards."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from densecue.config.recipe import Recipe
from densecue.data.shards import Shards
from densecue.distributed.actors import map_in_pool
from densecue.distributed.resources import Allocation
from densecue.distributed.tasks import run_task
from densecue.runs.messages import Activity, Message, Note
from densecue.training.examples import Examples
from densecue.training.preparation import (
    ShardPreparer,
    fit_assets,
    prepare_examples,
    runs_text_encoder,
)


def prepare_on_ray(
    recipe: Recipe,
    shards: Shards,
    output: Path,
    allocation: Allocation,
    tell: Callable[[Message], None] = lambda message: None,
) -> Examples:
    """Only a pretrained text encoder is given a GPU. All else here is NumPy's work."""
    embeds = runs_text_encoder(recipe, shards, output)
    with_gpu = embeds and allocation.gpus > 0

    def fit(recipe: Recipe, shards: Shards, cache: Path) -> str:
        if embeds:
            tell(Note("embedding the training captions", is_progress=True))
        work = partial(fit_assets, recipe, shards, cache, "cuda" if with_gpu else "cpu")
        return run_task(work, allocation, output, with_gpu, needs=[shards.folder])

    def map_shards(
        make_preparer: Callable[[], ShardPreparer], items: Sequence[tuple[Path, bool]]
    ) -> list[dict[str, Any]]:
        cpus = min(1, allocation.cpus)
        # An actor takes longer to start than a shard takes to prepare.
        actors = min(math.ceil(len(items) / 2), allocation.workers * int(allocation.cpus / cpus))
        pool, files = Allocation(actors, cpus, gpus=0, concurrent_runs=1), []
        tell(Activity(0, len(items), "shards prepared"))
        for file in map_in_pool(make_preparer, items, pool, output, in_order=True):
            files.append(file)
            tell(Activity(len(files), len(items), "shards prepared"))
        return files

    return prepare_examples(recipe, shards, output, fit, map_shards)
