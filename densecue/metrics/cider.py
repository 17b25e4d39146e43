"""CIDEr-D (Vedantam et al. 2015) with document frequencies from the corpus being scored."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from densecue.metrics.ngrams import ORDERS, Corpus, Ngram, count_ngrams, shared_ngrams

_LENGTH_SIGMA = 6.0


class Idf(NamedTuple):
    """The squared inverse document frequencies of n-grams."""

    seen: dict[Ngram, float]
    unseen: float


def cider(corpus: Corpus, idf: Idf | None = None) -> float:
    """`idf` replaces the corpus's own document frequencies."""
    overlapping = [pair for pair in corpus if shared_ngrams(*pair)[0]]
    if not overlapping:
        return 0.0
    documents = sum(corpus.values())
    if idf is None:
        idf = idf_of(Counter(reference for _, reference in Counter(corpus).elements()))
    squared_idf, rarest = idf

    def norm(counts: Counter[Ngram]) -> float:
        return math.sqrt(sum([n * n * squared_idf.get(gram, rarest) for gram, n in counts.items()]))

    terms = []
    for candidate, reference in overlapping:
        ours, theirs = count_ngrams(candidate), count_ngrams(reference)
        similarity = 0.0
        for order, shared in enumerate(shared_ngrams(candidate, reference)):
            if dot := sum(
                clipped * count * squared_idf.get(gram, rarest) for gram, clipped, count in shared
            ):
                similarity += dot / (norm(ours[order]) * norm(theirs[order]))
        # pycocoevalcap measures length in bigrams.
        length_gap = ours[1].total() - theirs[1].total()
        penalty = math.exp(-(length_gap**2) / (2 * _LENGTH_SIGMA**2))
        terms.append(corpus[candidate, reference] * similarity * penalty)
    return 10 * math.fsum(terms) / (ORDERS * documents)


def idf_of(references: Mapping[str, int]) -> Idf:
    """From tokenized captions, each with how often it occurs."""
    documents = max(1, sum(references.values()))
    frequency: dict[Ngram, int] = {}
    for reference, repeats in references.items():
        for counts in count_ngrams(reference):
            for gram in counts:
                frequency[gram] = frequency.get(gram, 0) + repeats
    weight = {count: math.log(documents / count) ** 2 for count in set(frequency.values())}
    return Idf({gram: weight[count] for gram, count in frequency.items()}, math.log(documents) ** 2)
