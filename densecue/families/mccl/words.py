"""The descriptor's vocabulary, and the concepts among its captions' words."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

# END pads and also starts a caption: the LSTM's zero state tells the two apart.
END, UNKNOWN = 0, 1
_SPECIAL = ("<end>", "<unknown>")

_WORD = re.compile(r"\d+(?:[./]\d+)+|\w+(?:['-]\w+)*")
_CONTENT_TAGS = ("NN", "VB", "JJ")
_AUXILIARIES = frozenset(
    {"am", "is", "are", "was", "were", "be", "been", "being", "cannot"}
    | {"do", "does", "did", "have", "has", "had", "having"}
)
_CONTRACTION = re.compile(r"n't$|'(re|ve|ll|d|m)$|^(he|she|it|that|there|here|who|what|let)'s$")


def split_words(caption: str) -> list[str]:
    return _WORD.findall(caption.lower().replace("’", "'"))


def words_by_frequency(captions: Iterable[str]) -> list[tuple[str, int]]:
    """Most frequent first. Ties go by spelling, so that the order of the data is irrelevant."""
    counts = Counter(word for caption in captions for word in split_words(caption))
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))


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
    def __init__(self, words: Sequence[str]) -> None:
        self.words = [*_SPECIAL, *words]
        self._ids = {word: number for number, word in enumerate(self.words)}

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, words: Sequence[str]) -> list[int]:
        return [self._ids.get(word, UNKNOWN) for word in words]

    def sentence(self, ids: Sequence[int]) -> str:
        text = " ".join(self.words[number] for number in ids if number != END)
        return f"{text[:1].upper()}{text[1:]}."
