"""Corpus BLEU 1 to 4 (Papineni et al. 2002), smoothed as in pycocoevalcap."""

import math

from densecue.metrics.ngrams import ORDERS, Corpus, shared_ngrams


def bleu(corpus: Corpus) -> list[float]:
    matched, proposed = [0] * ORDERS, [0] * ORDERS
    reference_words = 0
    for (candidate, reference), repeats in corpus.items():
        words = len(candidate.split())
        reference_words += repeats * len(reference.split())
        for order, shared in enumerate(shared_ngrams(candidate, reference)):
            proposed[order] += repeats * max(0, words - order)
            if shared:
                matched[order] += repeats * sum(clipped for _, clipped, _ in shared)

    brevity_penalty = math.exp(min(0.0, 1 - 1 / _smoothed_ratio(proposed[0], reference_words)))
    precisions = list(map(_smoothed_ratio, matched, proposed))
    return [brevity_penalty * math.prod(precisions[:n]) ** (1 / n) for n in range(1, ORDERS + 1)]


def _smoothed_ratio(part: int, whole: int) -> float:
    # These constants show in the result: with corpora of one video, an order often has no match.
    return (part + 1e-15) / (whole + 1e-9)
