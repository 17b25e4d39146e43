"""Which videos each worker sees, and when.

The order follows from the seed and the epoch alone. So every rank takes the same number of steps,
the batches are the same for any number of workers, and a resumed run goes on as if never stopped.
"""

import math
from dataclasses import dataclass

import numpy as np

from densecue.config.recipe import Train


@dataclass(frozen=True)
class Share:
    """One rank's part of one batch."""

    rows: list[int]
    is_filler: bool = False
    """A last batch may have fewer videos than there are ranks, yet every rank must step."""


def steps_per_epoch(videos: int, settings: Train) -> int:
    return math.ceil(videos / settings.batch_size)


def epoch_shares(videos: int, settings: Train, epoch: int, rank: int, ranks: int) -> list[Share]:
    order = np.random.default_rng([settings.seed, epoch]).permutation(videos).tolist()
    batches = (order[i : i + settings.batch_size] for i in range(0, videos, settings.batch_size))
    return [
        Share(batch[rank::ranks]) if rank < len(batch) else Share(batch[:1], is_filler=True)
        for batch in batches
    ]


def derived_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])
