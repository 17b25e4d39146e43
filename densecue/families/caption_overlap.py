"""The n-gram overlap that a caption can expect with an unknown true one.

Shapes: C captions, S captions of a shortlist, N spans.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from densecue.words import split_words

_ORDERS = 4
# CIDEr-D's penalty on a difference in length.
_LENGTH_DEVIATION = 6.0
# A video's shortlist has about this many captions drawn by their probability, and the most typical.
_DRAWN, _TYPICAL = 1000, 300
# A caption's overlap with itself, though it be too short for 4-grams. It is a little over 1, so
# that the likelier wins among captions with the same words, such as "Stop." and "stop".
_EXACT_MATCH = 1.001


class CaptionTable:
    """The captions among which decoding chooses."""

    def __init__(self, captions: Sequence[str]) -> None:
        self.captions = list(captions)
        self._extended: dict[tuple[str, ...], tuple[CaptionTable, list[int]]] = {}

    def extended(self, others: tuple[str, ...]) -> tuple["CaptionTable", list[int]]:
        """A table that begins with this one and has `others` too, and their places in it."""
        if others not in self._extended:
            places = {text: n for n, text in enumerate(dict.fromkeys([*self.captions, *others]))}
            self._extended[others] = CaptionTable(list(places)), [places[text] for text in others]
        return self._extended[others]

    def expected_overlap(
        self, probabilities_NC: np.ndarray, version: int = 2
    ) -> tuple[np.ndarray, np.ndarray]:
        """The captions (S,) that are worth a look, and the overlap (N, S) that each can expect.

        A large table is sampled, so that a video costs about the same whatever the table's size.
        """
        probabilities_NC = probabilities_NC.astype(np.float32)
        places = np.arange(len(self.captions))
        if version == 1:
            overlap_NC, penalty_NC = self._version_1_vectors.compare(places, probabilities_NC)
            return places, overlap_NC * penalty_NC
        chances_C = np.ones(len(places))
        if len(places) > _DRAWN + _TYPICAL:
            # Systematic sampling: a likely caption is always drawn, and a rare one stands for many.
            draws_N = np.full(len(probabilities_NC), _DRAWN / len(probabilities_NC))
            chances_C = (draws_N @ probabilities_NC).clip(1e-9, 1)
            chances_C[self._typical] = 1
            places = np.flatnonzero(np.diff(np.floor(chances_C.cumsum()), prepend=0))
        own_NS = probabilities_NC[:, places]
        weights_NS = own_NS / chances_C[places].astype(np.float32)
        overlap_NS, penalty_NS = self._vectors.compare(places, weights_NS)
        overlap_NS += _EXACT_MATCH * own_NS - self._vectors.squared_norms[places] * weights_NS
        return places, overlap_NS * penalty_NS

    @cached_property
    def _vectors(self) -> "_NgramVectors":
        return _NgramVectors([split_words(caption) for caption in self.captions], shared_only=True)

    @cached_property
    def _version_1_vectors(self) -> "_NgramVectors":
        return _NgramVectors([re.findall(r"\w+", caption.lower()) for caption in self.captions])

    @cached_property
    def _typical(self) -> np.ndarray:
        """The captions that share most with all the others, which win where a model is unsure."""
        places = np.arange(len(self.captions))
        overlap_1C, penalty_1C = self._vectors.compare(places, np.ones((1, len(places))))
        return np.argsort(-(overlap_1C * penalty_1C)[0], kind="stable")[:_TYPICAL]


class _NgramVectors:
    """Captions as vectors, whose dot product is the mean cosine of their 1- to 4-grams."""

    def __init__(self, captions: Sequence[Sequence[str]], shared_only: bool = False) -> None:
        """`shared_only` leaves out the n-grams of a single caption, which are most of them."""
        columns: dict[tuple[str, ...], int] = {}
        values, indices, starts = [], [], [0]
        for words in captions:
            for order in range(1, _ORDERS + 1):
                counts = Counter(zip(*(words[shift:] for shift in range(order)), strict=False))
                norm = math.sqrt(_ORDERS * sum(count**2 for count in counts.values()))
                values += [count / norm for count in counts.values()]
                indices += [columns.setdefault(gram, len(columns)) for gram in counts]
            starts.append(len(values))
        shape = (len(captions), max(len(columns), 1))
        self._vectors = sparse.csr_array((values, indices, starts), shape, np.float32)
        if shared_only:
            self._vectors = self._vectors[
                :, np.bincount(self._vectors.indices, minlength=shape[1]) > 1
            ]
        self.squared_norms = self._vectors.power(2).sum(axis=1)
        lengths = np.array([len(words) for words in captions])
        sizes, self._size_of = np.unique(lengths, return_inverse=True)
        gaps = lengths[:, None] - sizes
        self._length_penalty = np.exp(-0.5 * (gaps / _LENGTH_DEVIATION) ** 2).astype(np.float32)

    def compare(self, places: np.ndarray, weights_NS: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each caption's weighted overlap with all those at `places`, and its length penalty.

        Averaging the two apart keeps this linear in the number of captions.
        """
        vectors = self._vectors[places]
        overlap_NS = (vectors @ (vectors.T @ weights_NS.T)).T
        return overlap_NS, (weights_NS @ self._length_penalty[places])[:, self._size_of[places]]
