import random

import pytest

from densecue.metrics.meteor import meteor, soda_c, soda_pairs
from densecue.metrics.protocols import temporal_iou
from densecue.schema import Event
from tests.metrics.reference import best_ordered_matching

WORDS = ["a", "man", "cuts", "the", "onion", "slowly"]


@pytest.mark.slow
def test_finds_the_best_matching_that_keeps_the_order(meteor_process):
    rng = random.Random(0)

    def story():
        starts = rng.choices(range(4), k=rng.randint(1, 5))  # Ties test the sort's stability.
        return [
            Event(s, s + rng.randint(-1, 5), " ".join(rng.sample(WORDS, s + 2))) for s in starts
        ]

    for _ in range(100):
        predicted, references = story(), story()
        alignments = meteor_process.align(soda_pairs(predicted, references))
        score = soda_c(predicted, references, alignments)

        everything = meteor_process.align(
            (r.sentence, p.sentence) for p in predicted for r in references
        )
        total = best_ordered_matching(
            [
                [
                    temporal_iou(p, r) * meteor(everything[r.sentence, p.sentence])
                    for r in sorted(references, key=lambda event: event.start)
                ]
                for p in sorted(predicted, key=lambda event: event.start)
            ]
        )
        precision, recall = total / len(predicted), total / len(references)
        assert score == pytest.approx(total and 2 * precision * recall / (precision + recall))
