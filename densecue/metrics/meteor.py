"""METEOR 1.5 (Denkowski and Lavie 2014) from the counts of the jar's word alignments.

The jar can do this arithmetic too, but it would parse every pair's counts again at each threshold,
slowly and in the number format of the user's locale.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from densecue.metrics.ngrams import Corpus, Pair

COUNTS_PER_ALIGNMENT = 23

# The jar's parameters for English. Weights are in hundredths, so that sums are exact in any order.
_ALPHA, _BETA, _GAMMA = 0.85, 0.2, 0.6
_CONTENT_WORD, _FUNCTION_WORD = 75, 25
_EXACT_STEM_SYNONYM_PARAPHRASE = (100, 60, 80, 60)


class Alignment(NamedTuple):
    """What METEOR needs of a pair. Every field adds up over a corpus."""

    candidate_weight: int
    reference_weight: int
    candidate_credit: int
    reference_credit: int
    matched_words: int
    """On both sides together."""
    chunks: int


def read_alignment(counts: Sequence[int]) -> Alignment:
    """Condense the jar's answer to a SCORE request.

    It holds words and function words; content and function words matched by each of the four
    stages; then chunks, and matched words. All but the chunks come as (candidate, reference).
    """
    weight, credit = [], []
    for side in (0, 1):
        words, function_words = counts[side], counts[2 + side]
        weight.append(
            100 * (_CONTENT_WORD * (words - function_words) + _FUNCTION_WORD * function_words)
        )
        stages = zip(
            _EXACT_STEM_SYNONYM_PARAPHRASE,
            counts[4 + side : 20 : 4],
            counts[6 + side : 20 : 4],
            strict=True,
        )
        credit.append(
            sum(
                stage * (_CONTENT_WORD * content + _FUNCTION_WORD * function)
                for stage, content, function in stages
            )
        )
    chunks, matched_words = counts[20], counts[21] + counts[22]
    if chunks == 1 and matched_words == counts[0] + counts[1]:
        chunks = 0  # A full match in order is not fragmented at all.
    return Alignment(weight[0], weight[1], credit[0], credit[1], matched_words, chunks)


def meteor(alignment: Alignment) -> float:
    if not alignment.candidate_credit or not alignment.reference_credit:
        return 0.0
    precision = alignment.candidate_credit / alignment.candidate_weight
    recall = alignment.reference_credit / alignment.reference_weight
    mean = precision * recall / (_ALPHA * precision + (1 - _ALPHA) * recall)
    fragmentation = 2 * alignment.chunks / alignment.matched_words
    return mean * (1 - _GAMMA * fragmentation**_BETA)


def corpus_meteor(corpus: Corpus, alignments: Mapping[Pair, Alignment]) -> float:
    rows = [alignments[pair] for pair, repeats in corpus.items() for _ in range(repeats)]
    return meteor(Alignment(*map(sum, zip(*rows, strict=True))))
