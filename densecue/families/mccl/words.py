"""The descriptor's vocabulary, and the concepts among its captions' words."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

from densecue.data.profile import pieces
from densecue.words import split_words

# END pads and also starts a caption: the LSTM's zero state tells the two apart.
END, UNKNOWN = 0, 1
_SPECIAL = ("<end>", "<unknown>")

_CONTENT_TAGS = ("NN", "VB", "JJ")
_AUXILIARIES = frozenset(
    {"am", "is", "are", "was", "were", "be", "been", "being", "cannot"}
    | {"do", "does", "did", "have", "has", "had", "having"}
)
_CONTRACTION = re.compile(r"n't$|'(re|ve|ll|d|m)$|^(he|she|it|that|there|here|who|what|let)'s$")


def by_frequency(words: Iterable[str]) -> list[tuple[str, int]]:
    """Most frequent first. Ties go by spelling, so that the order of the data is irrelevant."""
    return sorted(Counter(words).items(), key=lambda item: (-item[1], item[0]))


def choose_vocabulary(captions: Iterable[str], min_count: int) -> list[str]:
    """The pieces that occur so often, and the commonest form of each word that does in all."""
    ranked = by_frequency(piece for caption in captions for piece in pieces(caption))
    totals: Counter[str] = Counter()
    commonest: dict[str, str] = {}
    for piece, count in ranked:
        totals[_plain(piece)] += count
        commonest.setdefault(_plain(piece), piece)
    standing_in = {piece for word, piece in commonest.items() if totals[word] >= min_count}
    return [piece for piece, count in ranked if count >= min_count or piece in standing_in]


def _plain(piece: str) -> str:
    return "".join(split_words(piece)) or piece.strip()


def choose_concepts(words: Iterable[str], count: int) -> list[str]:
    """The first `count` nouns, verbs and adjectives among `words`, without auxiliaries."""
    from textblob.en import parser

    # This tagger ignores context, so each word needs tagging only once.
    content = (
        word
        for word, tag in parser.find_tags(list(words))
        if tag.startswith(_CONTENT_TAGS)
        and word not in _AUXILIARIES
        and not _CONTRACTION.search(word)
    )
    return list(content)[:count]


class Vocabulary:
    """Its words are pieces of captions, so they keep their case and the space before them."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = [*_SPECIAL, *words]
        self._ids = {word: number for number, word in enumerate(self.words)}

    def __len__(self) -> int:
        return len(self.words)

    @cached_property
    def _plain_ids(self) -> dict[str, int]:
        return {_plain(word): number for word, number in reversed(self._ids.items())}

    def split_words(self, caption: str) -> list[str]:
        """The words among which concepts are found."""
        return split_words(caption)

    def encode(self, caption: str) -> list[int]:
        """A rare form of a word, such as one with a capital, is taken for its commonest."""
        return [
            self._ids.get(piece) or self._plain_ids.get(_plain(piece), UNKNOWN)
            for piece in pieces(caption)
        ]

    def sentence(self, ids: Sequence[int]) -> str:
        return "".join(self.words[number] for number in ids if number != END).strip()


class LowerCaseVocabulary(Vocabulary):
    """That of a model of version 0.1, which learned neither case nor punctuation."""

    def __init__(self, words: Sequence[str]) -> None:
        super().__init__([f" {word}" for word in words])

    def split_words(self, caption: str) -> list[str]:
        return re.findall(r"\d+(?:[./]\d+)+|\w+(?:['-]\w+)*", caption.lower().replace("’", "'"))

    def encode(self, caption: str) -> list[int]:
        return [self._ids.get(f" {word}", UNKNOWN) for word in self.split_words(caption)]

    def sentence(self, ids: Sequence[int]) -> str:
        text = super().sentence(ids)
        return f"{text[:1].upper()}{text[1:]}."
