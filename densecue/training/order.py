"""Which videos each worker sees, and when.

The order follows from the seed and the epoch alone. So every rank takes the same number of steps,
the batches are the same for any number of workers, and a resumed run goes on as if never stopped.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from densecue.config.recipe import Train
from densecue.training.examples import Examples

# Sorting more videos at once would leave less padding, but the same ones would meet every epoch.
_BATCHES_SORTED_TOGETHER = 8


@dataclass(frozen=True)
class Share:
    """One rank's part of one batch."""

    rows: list[int]
    is_filler: bool = False
    """A last batch may have fewer videos than there are ranks, yet every rank must step."""


def steps_per_epoch(videos: int, settings: Train) -> int:
    return math.ceil(videos / settings.batch_size)


def epoch_shares(
    videos: int, settings: Train, epoch: int, rank: int, ranks: int, lengths: Sequence[int] = ()
) -> list[Share]:
    """`lengths` are those of the rows' transcripts."""
    rng = np.random.default_rng([settings.seed, epoch])
    order = rng.permutation(videos).tolist()
    if settings.group_by_length and len(set(lengths[:videos])) > 1:
        pools = _cut(order, settings.batch_size * _BATCHES_SORTED_TOGETHER)
        order = [row for pool in pools for row in _by_length(pool, lengths)]
        batches = _cut(order, settings.batch_size)
        rng.shuffle(batches)
    else:
        batches = _cut(order, settings.batch_size)
    return [
        Share(batch[rank::ranks]) if rank < len(batch) else Share(batch[:1], is_filler=True)
        for batch in batches
    ]


def validation_rows(examples: Examples, rank: int, ranks: int) -> list[int]:
    return sorted(examples.validation_rows, key=examples.lengths.__getitem__)[rank::ranks]


def epoch_rows(examples: Examples, settings: Train, epoch: int, rank: int, ranks: int) -> list[int]:
    """All that a rank reads in an epoch: its shares of the batches, then of the validation."""
    videos = len(examples.training_rows)
    shares = epoch_shares(videos, settings, epoch, rank, ranks, examples.lengths)
    return [row for share in shares for row in share.rows] + validation_rows(examples, rank, ranks)


def _by_length(rows: list[int], lengths: Sequence[int]) -> list[int]:
    """Silent videos, whose transcript is its end mark alone, keep their random places.

    Batches of them would have no loss on speech, and so change the weight of that loss.
    """
    spoken = iter(sorted((row for row in rows if lengths[row] > 1), key=lengths.__getitem__))
    return [next(spoken) if lengths[row] > 1 else row for row in rows]


def _cut(rows: list[int], size: int) -> list[list[int]]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def derived_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])
