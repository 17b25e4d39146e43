"""Batches grouped by the length of their transcripts."""

import numpy as np
import pytest

from densecue.config.recipe import Train
from densecue.training.examples import Examples, epoch_shares
from tests.local import SMALL_DEMO, make_job

LENGTHS = np.random.default_rng(0).integers(2, 1000, 203).tolist()


def batches(lengths=LENGTHS, epoch=1, **settings):
    return [share.rows for share in epoch_shares(203, Train(**settings), epoch, 0, 1, lengths)]


def padding(batches):
    return sum(max(LENGTHS[row] for row in rows) * len(rows) for rows in batches) - sum(LENGTHS)


def test_grouping_keeps_every_video_and_removes_most_padding():
    assert sorted(row for rows in batches() for row in rows) == list(range(203))
    assert padding(batches()) < padding(batches(group_by_length=False)) / 4


def test_groups_change_with_the_epoch_and_come_in_no_order_of_length():
    assert not {frozenset(rows) for rows in batches()} & {frozenset(r) for r in batches(epoch=2)}
    first_lengths = [LENGTHS[rows[0]] for rows in batches()[:8]]
    assert first_lengths != sorted(first_lengths)


def test_without_speech_the_batches_are_the_random_ones():
    assert batches([1] * 203) == batches(group_by_length=False)


def test_silent_videos_stay_spread_among_the_batches():
    lengths = [length if row % 2 else 1 for row, length in enumerate(LENGTHS)]
    grouped, random = (
        sorted([row for row in rows if lengths[row] == 1] for rows in found)
        for found in (batches(lengths), batches(lengths, group_by_length=False))
    )
    assert grouped == random


@pytest.mark.parametrize("ranks", [2, 5])
def test_grouped_batches_are_the_same_for_any_number_of_ranks(ranks):
    by_rank = [epoch_shares(203, Train(), 1, rank, ranks, LENGTHS) for rank in range(ranks)]
    for batch, *shares in zip(batches(), *by_rank, strict=True):
        assert sorted(r for s in shares if not s.is_filler for r in s.rows) == sorted(batch)


def test_the_index_has_each_transcripts_length(shared_output):
    job = make_job("sali4vid-demo", shared_output, {**SMALL_DEMO, "init_from": None})
    examples = Examples(job.examples)
    assert examples.lengths == [len(example["speech"]) for example in examples.read(range(28))]
    assert len(set(examples.lengths)) > 1
