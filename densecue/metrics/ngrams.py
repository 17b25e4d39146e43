"""The n-gram counts that BLEU and CIDEr share."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

ORDERS = 4

Ngram = tuple[str, ...]
Pair = tuple[str, str]
"""A tokenized candidate caption and the tokenized reference that it is held against."""
Corpus = Mapping[Pair, int]
"""The pairs of one video at one threshold, with how often each occurs."""


# A video's captions come back at every threshold; the caches need hold little more than one video.
@lru_cache(maxsize=2048)
def count_ngrams(caption: str) -> tuple[Counter[Ngram], ...]:
    """The counts of each order, from single words up."""
    words = caption.split()
    return tuple(
        Counter(zip(*[words[shift:] for shift in range(order)], strict=False))
        for order in range(1, ORDERS + 1)
    )


@lru_cache(maxsize=8192)
def shared_ngrams(candidate: str, reference: str) -> tuple[list[tuple[Ngram, int, int]], ...]:
    """For each order, the n-grams on both sides: (n-gram, clipped count, reference's count)."""
    return tuple(
        [
            (gram, min(count, theirs[gram]), theirs[gram])
            for gram, count in ours.items()
            if gram in theirs
        ]
        for ours, theirs in zip(count_ngrams(candidate), count_ngrams(reference), strict=True)
    )
