"""ROUGE-L (Lin 2004), with pycocoevalcap's weight on recall."""

import math
from collections.abc import Sequence
from functools import lru_cache

from densecue.metrics.ngrams import Corpus

_RECALL_WEIGHT = 1.2**2


def rouge_l(corpus: Corpus) -> float:
    total = math.fsum(repeats * _pair_score(*pair) for pair, repeats in corpus.items())
    return total / sum(corpus.values())


@lru_cache(maxsize=8192)
def _pair_score(candidate: str, reference: str) -> float:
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
