"""BLEU, CIDEr-D and ROUGE-L over one video's pairs of captions, as pycocoevalcap computes them."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

_ORDERS = 4
# CIDEr-D's tolerance of a difference in length, and ROUGE-L's weight of recall over precision.
_LENGTH_SIGMA, _RECALL_WEIGHT = 6.0, 1.2**2

Ngram = tuple[str, ...]
Pair = tuple[str, str]
"""A tokenized candidate caption and the tokenized reference that it is held against."""
Corpus = Mapping[Pair, int]
"""The pairs of one video at one threshold, with how often each occurs."""


# A video's captions come back at every threshold; the caches need hold little more than one video.
@lru_cache(maxsize=2048)
def _count_ngrams(caption: str) -> tuple[Counter[Ngram], ...]:
    """The counts of each order, from single words up."""
    words = caption.split()
    return tuple(
        Counter(zip(*[words[shift:] for shift in range(order)], strict=False))
        for order in range(1, _ORDERS + 1)
    )


@lru_cache(maxsize=8192)
def _shared_ngrams(candidate: str, reference: str) -> tuple[list[tuple[Ngram, int, int]], ...]:
    """For each order, the n-grams on both sides: (n-gram, clipped count, reference's count)."""
    return tuple(
        [(gram, min(n, theirs[gram]), theirs[gram]) for gram, n in ours.items() if gram in theirs]
        for ours, theirs in zip(_count_ngrams(candidate), _count_ngrams(reference), strict=True)
    )


def bleu(corpus: Corpus) -> list[float]:
    matched, proposed = [0] * _ORDERS, [0] * _ORDERS
    reference_words = 0
    for (candidate, reference), repeats in corpus.items():
        words = len(candidate.split())
        reference_words += repeats * len(reference.split())
        for order, shared in enumerate(_shared_ngrams(candidate, reference)):
            proposed[order] += repeats * max(0, words - order)
            if shared:
                matched[order] += repeats * sum(clipped for _, clipped, _ in shared)

    brevity_penalty = math.exp(min(0.0, 1 - 1 / _smoothed_ratio(proposed[0], reference_words)))
    precisions = list(map(_smoothed_ratio, matched, proposed))
    return [brevity_penalty * math.prod(precisions[:n]) ** (1 / n) for n in range(1, _ORDERS + 1)]


def _smoothed_ratio(part: int, whole: int) -> float:
    # These constants show in the result: with corpora of one video, an order often has no match.
    return (part + 1e-15) / (whole + 1e-9)


class Idf(NamedTuple):
    """The squared inverse document frequencies of n-grams."""

    seen: dict[Ngram, float]
    unseen: float


def cider(corpus: Corpus, idf: Idf | None = None) -> float:
    """`idf` replaces the corpus's own document frequencies."""
    overlapping = [pair for pair in corpus if _shared_ngrams(*pair)[0]]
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
        ours, theirs = _count_ngrams(candidate), _count_ngrams(reference)
        similarity = 0.0
        for order, shared in enumerate(_shared_ngrams(candidate, reference)):
            if dot := sum(clip * n * squared_idf.get(gram, rarest) for gram, clip, n in shared):
                similarity += dot / (norm(ours[order]) * norm(theirs[order]))
        # pycocoevalcap measures length in bigrams.
        length_gap = ours[1].total() - theirs[1].total()
        penalty = math.exp(-(length_gap**2) / (2 * _LENGTH_SIGMA**2))
        terms.append(corpus[candidate, reference] * similarity * penalty)
    return 10 * math.fsum(terms) / (_ORDERS * documents)


def idf_of(references: Mapping[str, int]) -> Idf:
    """From tokenized captions, each with how often it occurs."""
    documents = max(1, sum(references.values()))
    frequency: dict[Ngram, int] = {}
    for reference, repeats in references.items():
        for counts in _count_ngrams(reference):
            for gram in counts:
                frequency[gram] = frequency.get(gram, 0) + repeats
    weight = {count: math.log(documents / count) ** 2 for count in set(frequency.values())}
    return Idf({gram: weight[count] for gram, count in frequency.items()}, math.log(documents) ** 2)


def rouge_l(corpus: Corpus) -> float:
    total = math.fsum(repeats * _rouge_l_of(*pair) for pair, repeats in corpus.items())
    return total / sum(corpus.values())


@lru_cache(maxsize=8192)
def _rouge_l_of(candidate: str, reference: str) -> float:
    # Unlike BLEU and CIDEr, the original splits at plain spaces only: "1 1/2", which the
    # tokenizer joins with a no-break space, is one word here, and so is an empty caption.
    ours, theirs = candidate.split(" "), reference.split(" ")
    common = _common_subsequence_length(ours, theirs)
    return (1 + _RECALL_WEIGHT) * common / (len(ours) + _RECALL_WEIGHT * len(theirs))


def _common_subsequence_length(first: Sequence[str], second: Sequence[str]) -> int:
    """The bit-vector method: one integer holds a row of the usual table, a 0 bit for each step."""
    positions: dict[str, int] = {}
    for index, word in enumerate(second):
        positions[word] = positions.get(word, 0) | 1 << index
    row = full = (1 << len(second)) - 1
    for word in first:
        if matches := row & positions.get(word, 0):
            row = ((row + matches) | (row - matches)) & full
    return len(second) - row.bit_count()
