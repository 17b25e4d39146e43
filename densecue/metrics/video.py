"""The scores of one video."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from densecue.metrics.bleu import bleu
from densecue.metrics.cider import Idf, cider
from densecue.metrics.localisation import overlap_matrix, shares_above, start_nearness_matrix
from densecue.metrics.meteor import Alignment, corpus_meteor
from densecue.metrics.ngrams import Corpus, Pair
from densecue.metrics.protocols import THRESHOLDS
from densecue.metrics.rouge import rouge_l
from densecue.metrics.soda import soda_c, soda_pairs
from densecue.schema import Event

_BLEU = ("bleu1", "bleu2", "bleu3", "bleu4")
CAPTION_METRICS = (*_BLEU, "meteor", "rouge_l", "cider")


class VideoMatch:
    """A video's predictions set against its references. All captions are already tokenized."""

    def __init__(
        self, predicted: Sequence[Event], files: Sequence[Sequence[Event] | None], filler: str
    ) -> None:
        """`files` has the video's events in each reference file, or None where it is not listed."""
        self._predicted, self._files = predicted, files
        self._overlaps = [overlap_matrix(predicted, events or ()) for events in files]
        self._corpora = self._pair_captions(filler)

    def meteor_pairs(self, metrics: Collection[str]) -> Iterator[Pair]:
        """The pairs whose alignments `scores` needs."""
        if "meteor" in metrics:
            for corpus in self._corpora:
                yield from corpus
        if "soda_c" in metrics:
            for events in self._files:
                yield from soda_pairs(self._predicted, events or ())

    def scores(
        self,
        metrics: Collection[str],
        start_distances: Sequence[int],
        alignments: Mapping[Pair, Alignment],
        split_idf: Idf | None = None,
    ) -> dict[str, Sequence[float]]:
        """Each metric by threshold; start times by distance; SODA_c by reference file.

        With `split_idf`, the scores are those for fitting: see `Scorer`.
        """
        row: dict[str, Sequence[float]] = {}
        row["precision"], row["recall"] = shares_above(self._overlaps, THRESHOLDS)
        if start_distances:
            near = [start_nearness_matrix(self._predicted, events or ()) for events in self._files]
            limits = [-seconds for seconds in start_distances]
            row["start_precision"], row["start_recall"] = shares_above(near, limits)
        if "soda_c" in metrics:
            row["soda_c"] = [
                math.nan if events is None else soda_c(self._predicted, events, alignments)
                for events in self._files
            ]
        captions = [_caption_scores(c, metrics, alignments, split_idf) for c in self._corpora]
        share = 1.0 if split_idf is None else self._share_attempted()
        for name in CAPTION_METRICS:
            if name in metrics:
                row[name] = [share * scores[name] for scores in captions]
        return row

    def _share_attempted(self) -> float:
        """The number of predictions as a share of the true events, at most 1."""
        counts = [len(events) for events in self._files if events]
        return min(1.0, len(self._predicted) * len(counts) / sum(counts)) if counts else 1.0

    def _pair_captions(self, filler: str) -> list[Corpus]:
        corpora: list[Counter[Pair]] = [Counter() for _ in THRESHOLDS]
        for index, event in enumerate(self._predicted):
            nearby = [
                (overlap, reference.sentence)
                for events, matrix in zip(self._files, self._overlaps, strict=True)
                for reference, overlap in zip(events or (), matrix[index], strict=True)
                if overlap
            ]
            for corpus, threshold in zip(corpora, THRESHOLDS, strict=True):
                partners = [caption for overlap, caption in nearby if overlap >= threshold]
                for caption in partners or [filler]:
                    corpus[event.sentence, caption] += 1
        return list(corpora)


def _caption_scores(
    corpus: Corpus, metrics: Collection[str], alignments: Mapping[Pair, Alignment], idf: Idf | None
) -> dict[str, float]:
    if not corpus:
        return dict.fromkeys(CAPTION_METRICS, 0.0)
    scores: dict[str, float] = {}
    if any(name in metrics for name in _BLEU):
        scores.update(zip(_BLEU, bleu(corpus), strict=True))
    if "meteor" in metrics:
        scores["meteor"] = corpus_meteor(corpus, alignments)
    if "rouge_l" in metrics:
        scores["rouge_l"] = rouge_l(corpus)
    if "cider" in metrics:
        scores["cider"] = cider(corpus, idf)
    return scores
