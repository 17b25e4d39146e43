"""CIDEr-D (Vedantam et al. 2015) with document frequencies from the corpus being scored."""

import math
from collections import Counter

from densecue.metrics.ngrams import ORDERS, Corpus, Ngram, count_ngrams, shared_ngrams

_LENGTH_SIGMA = 6.0


def cider(corpus: Corpus) -> float:
    overlapping = [pair for pair in corpus if shared_ngrams(*pair)[0]]
    if not overlapping:
        return 0.0
    documents = sum(corpus.values())
    rarest = math.log(documents) ** 2
    squared_idf = _squared_idf(corpus, documents)

    def norm(counts: Counter[Ngram]) -> float:
        return math.sqrt(sum([n * n * squared_idf.get(gram, rarest) for gram, n in counts.items()]))

    terms = []
    for candidate, reference in overlapping:
        ours, theirs = count_ngrams(candidate), count_ngrams(reference)
        similarity = 0.0
        for order, shared in enumerate(shared_ngrams(candidate, reference)):
            if dot := sum(clipped * count * squared_idf[gram] for gram, clipped, count in shared):
                similarity += dot / (norm(ours[order]) * norm(theirs[order]))
        # pycocoevalcap measures length in bigrams.
        length_gap = ours[1].total() - theirs[1].total()
        penalty = math.exp(-(length_gap**2) / (2 * _LENGTH_SIGMA**2))
        terms.append(corpus[candidate, reference] * similarity * penalty)
    return 10 * math.fsum(terms) / (ORDERS * documents)


def _squared_idf(corpus: Corpus, documents: int) -> dict[Ngram, float]:
    references: Counter[str] = Counter()
    for (_, reference), repeats in corpus.items():
        references[reference] += repeats
    frequency: dict[Ngram, int] = {}
    for reference, repeats in references.items():
        for counts in count_ngrams(reference):
            for gram in counts:
                frequency[gram] = frequency.get(gram, 0) + repeats
    weight = {count: math.log(documents / count) ** 2 for count in set(frequency.values())}
    return {gram: weight[count] for gram, count in frequency.items()}
