"""SODA_c (Fujita et al. 2020): how well the predictions tell the video's story in order."""

from collections.abc import Iterator, Mapping, Sequence

from densecue.metrics.localisation import temporal_iou
from densecue.metrics.meteor import Alignment, meteor
from densecue.metrics.ngrams import Pair
from densecue.schema import Event


def soda_pairs(predicted: Sequence[Event], references: Sequence[Event]) -> Iterator[Pair]:
    """The pairs that `soda_c` looks up. Events that do not overlap gain nothing anyway."""
    for event in predicted:
        for reference in references:
            if temporal_iou(event, reference):
                yield _swapped(event, reference)


def soda_c(
    predicted: Sequence[Event], references: Sequence[Event], alignments: Mapping[Pair, Alignment]
) -> float:
    if not predicted or not references:
        return 0.0
    story = sorted(references, key=lambda event: event.start)
    # best[k] is the highest total from the predictions so far and the first k reference events.
    best = [0.0] * (len(story) + 1)
    for event in sorted(predicted, key=lambda event: event.start):
        previous, best = best, [0.0]
        for index, reference in enumerate(story):
            if gain := temporal_iou(event, reference):
                gain *= meteor(alignments[_swapped(event, reference)])
            best.append(max(best[index], previous[index + 1], previous[index] + gain))
    # The harmonic mean of the total over each side's count.
    return 2 * best[-1] / (len(predicted) + len(references))


def _swapped(event: Event, reference: Event) -> Pair:
    # The published scorer hands METEOR the prediction as its reference, and METEOR is asymmetric.
    return reference.sentence, event.sentence
