"""The n-gram overlap that a caption can expect with an unknown true one."""

import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy import sparse

_ORDERS = 4
# CIDEr-D's penalty on a difference in length.
_LENGTH_DEVIATION = 6.0


def split_words(caption: str) -> list[str]:
    return re.findall(r"\w+", caption.lower())


class CaptionTable:
    """Captions as n-gram vectors, whose dot product is the mean cosine over n = 1 to 4."""

    def __init__(self, captions: Sequence[str]) -> None:
        self.captions = list(captions)
        self._extended: dict[tuple[str, ...], tuple[CaptionTable, list[int]]] = {}
        columns: dict[tuple[str, ...], int] = {}
        values, indices, starts, lengths = [], [], [0], []
        for words in map(split_words, captions):
            for order in range(1, _ORDERS + 1):
                counts = Counter(zip(*(words[shift:] for shift in range(order)), strict=False))
                norm = math.sqrt(_ORDERS * sum(count**2 for count in counts.values()))
                values += [count / norm for count in counts.values()]
                indices += [columns.setdefault(gram, len(columns)) for gram in counts]
            starts.append(len(values))
            lengths.append(len(words))
        shape = (len(captions), max(len(columns), 1))
        self._vectors = sparse.csr_array((values, indices, starts), shape, np.float32)
        sizes, self._size_of = np.unique(lengths, return_inverse=True)
        gaps = np.array(lengths)[:, None] - sizes
        self._length_penalty = np.exp(-0.5 * (gaps / _LENGTH_DEVIATION) ** 2).astype(np.float32)

    def extended(self, others: tuple[str, ...]) -> tuple["CaptionTable", list[int]]:
        """A table that begins with this one and has `others` too, and their places in it."""
        if others not in self._extended:
            places = {text: n for n, text in enumerate(dict.fromkeys([*self.captions, *others]))}
            self._extended[others] = CaptionTable(list(places)), [places[text] for text in others]
        return self._extended[others]

    def expected_overlap(self, probabilities: np.ndarray) -> np.ndarray:
        """For each row of probabilities (any, captions), each caption's expected overlap.

        The length penalty is averaged apart from the overlap, which keeps this linear in the
        number of captions.
        """
        probabilities = probabilities.astype(np.float32)
        overlap = (self._vectors @ (self._vectors.T @ probabilities.T)).T
        penalty = (probabilities @ self._length_penalty)[:, self._size_of]
        return np.asarray(overlap * penalty)
