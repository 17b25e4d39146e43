"""How well predicted spans find the reference events."""

from collections.abc import Sequence

from densecue.schema import Event

Matrix = list[list[float]]
"""One row a prediction, one column a reference event."""


def temporal_iou(predicted: Event, reference: Event) -> float:
    intersection = min(predicted.end, reference.end) - max(predicted.start, reference.start)
    if intersection <= 0:  # True of every reversed span, too.
        return 0.0
    hull = max(predicted.end, reference.end) - min(predicted.start, reference.start)
    lengths = reference.end - reference.start + predicted.end - predicted.start
    # The reference scorers' constant decides ties: an overlap of exactly a half falls below 0.5.
    return intersection / (min(hull, lengths) + 1e-8)


def overlap_matrix(predicted: Sequence[Event], references: Sequence[Event]) -> Matrix:
    return [[temporal_iou(event, reference) for reference in references] for event in predicted]


def start_nearness_matrix(predicted: Sequence[Event], references: Sequence[Event]) -> Matrix:
    """The negated distances between starts, so that higher is better, as with overlaps."""
    return [[-abs(event.start - true.start) for true in references] for event in predicted]


def shares_above(matrices: Sequence[Matrix], thresholds: Sequence[float]) -> Matrix:
    """Precision and recall, a row each, where a hit is strictly above the threshold.

    There is one matrix a reference file. Precision and recall each take their best file.
    """
    precision, recall = [0.0] * len(thresholds), [0.0] * len(thresholds)
    for matrix in matrices:
        if not matrix or not matrix[0]:
            continue
        for shares, lines in ((precision, matrix), (recall, zip(*matrix, strict=True))):
            best = [max(line) for line in lines]
            for index, threshold in enumerate(thresholds):
                hits = sum(value > threshold for value in best)
                shares[index] = max(shares[index], hits / len(best))
    return [precision, recall]
