"""Prepare a recipe's examples with Ray Data: a pool of actors maps over the feature shards."""

import json
import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import ray.data

from densecue.config.recipe import Recipe
from densecue.data.shards import Shards
from densecue.distributed.cluster import configure_ray_data
from densecue.distributed.failures import as_worker, explained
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

    map_shards = partial(_map_shards, allocation, output, tell)
    return prepare_examples(recipe, shards, output, fit, map_shards)


def _map_shards(
    allocation: Allocation,
    output: Path,
    tell: Callable[[Message], None],
    make_preparer: Callable[[], ShardPreparer],
    shards: Sequence[tuple[Path, bool]],
) -> list[dict[str, Any]]:
    configure_ray_data()
    cpus = min(1, allocation.cpus)
    # An actor takes longer to start than a shard takes to prepare.
    actors = min(math.ceil(len(shards) / 2), allocation.workers * int(allocation.cpus / cpus))
    rows = [{"shard": str(path), "for_training": for_training} for path, for_training in shards]
    prepared = ray.data.from_items(rows, override_num_blocks=len(rows)).map_batches(
        PrepareShards,
        fn_constructor_args=(make_preparer, output),
        batch_size=1,
        compute=ray.data.ActorPoolStrategy(size=actors),
        num_cpus=cpus,
        # Ray Data would restart for ever an actor that runs out of memory.
        max_restarts=0,
    )
    files: list[dict[str, Any]] = []
    tell(Activity(0, len(rows), "shards prepared"))
    with explained("preparing the examples", output):
        for row in prepared.iter_rows():
            files.append(json.loads(row["file"]))
            tell(Activity(len(files), len(rows), "shards prepared"))
    return files


class PrepareShards:
    """An actor reads and writes the files itself, so the frames never cross the object store."""

    def __init__(self, make_preparer: Callable[[], ShardPreparer], output: Path) -> None:
        self._make_preparer, self._output = make_preparer, output

    @cached_property
    def _prepare(self) -> ShardPreparer:
        # Not in the constructor, whose errors Ray reports as a dead actor.
        return self._make_preparer()

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, list[str]]:
        shards = zip(batch["shard"], batch["for_training"], strict=True)
        with as_worker(self._output):
            return {"file": [json.dumps(self._prepare(Path(s), bool(t))) for s, t in shards]}
