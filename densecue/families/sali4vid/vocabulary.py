"""The model's tokens: a tokenizer's, or some of them, then those gained, then the time tokens."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from densecue.data.profile import pieces
from densecue.errors import InputError
from densecue.files import read_bytes, read_json, write_json

PAD, EOS, UNKNOWN = 0, 1, 2
_CONTROL_TOKENS = ("<pad>", "</s>", "<unk>")
_SENTINELS = tuple(f"<extra_id_{number}>" for number in range(100))
_SPACE = "▁"
# Rarer words are spelled out.
_MOST_GAINED_WORDS = 8000
# A log-probability among those of T5's own tokens.
_GAINED_SCORE = -10.0

Spelling = Literal["sentences", "lower_case", "written"]
"""The form in which captions are learned. T5 and Vid2Seq were pretrained on `as_sentence`'s.

`lower_case` learns that form and undoes it in prediction. `sentences` does not undo it: it is for
imported models and those of version 0.1. `written` changes nothing.
"""


def as_sentence(text: str) -> str:
    """Capitalised and ending in a full stop, as Vid2Seq writes speech and captions."""
    text = " ".join(text.split()).capitalize()
    return text if not text or text.endswith(".") else f"{text}."


def _as_lower_case(sentence: str) -> str:
    return sentence.lower().removesuffix(".").rstrip()


def choose_spelling(captions: Iterable[str]) -> Spelling:
    """One that gives every caption back as it was written."""
    is_undone = all(_as_lower_case(as_sentence(text)) == text for text in captions)
    return "lower_case" if is_undone else "written"


def fit_word_tokenizer(texts: Iterable[str]) -> Tokenizer:
    """One token for each word and punctuation mark of `texts`, with T5's special tokens."""
    # A space before "<" is a token of its own.
    words = {part for word in _count_words(texts) for part in re.split("(<)", word) if part}
    tokens = [*_CONTROL_TOKENS, *sorted(words), *_SENTINELS]
    return _lossless_tokenizer([(token, _GAINED_SCORE) for token in tokens])


def gain_tokens(t5: Tokenizer, texts: Iterable[str]) -> Tokenizer:
    """T5's tokens, then each character of `texts` that it lacks, and the words that have one."""
    model = json.loads(t5.to_str())["model"]
    scores = dict(model["vocab"]) if model["type"] == "Unigram" else {}
    own = [str(t5.id_to_token(id_)) for id_ in range(t5.get_vocab_size())]
    counts = _count_words(texts)
    letters = {letter for word in counts for letter in word}.difference(own)
    words = [word for word in counts if "<" not in word and not letters.isdisjoint(word)]
    words = sorted(words, key=lambda word: (-counts[word], word))[:_MOST_GAINED_WORDS]
    tokens = [*own, *sorted(letters.union(words).difference(own))]
    return _lossless_tokenizer([(token, scores.get(token, _GAINED_SCORE)) for token in tokens])


def _count_words(texts: Iterable[str]) -> Counter[str]:
    return Counter(piece.replace(" ", _SPACE) for text in texts for piece in pieces(text))


def _lossless_tokenizer(tokens: list[tuple[str, float]]) -> Tokenizer:
    """It lacks T5's normaliser, which would turn ２ into 2 and m² into m2."""
    tokenizer = Tokenizer(models.Unigram(tokens, UNKNOWN, False))
    # With "<" set apart, a caption that spells out "</s>" stays text.
    splitters = [pre_tokenizers.Metaspace(), pre_tokenizers.Split("<", "isolated")]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(splitters)
    tokenizer.decoder = decoders.Metaspace()
    return tokenizer


class Vocabulary:
    """Token `i` is the tokenizer's `kept[i]`, and token `first_time + b` is time bin `b`."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        kept: Sequence[int],
        time_bins: int,
        gained: int = 0,
        spelling: Spelling = "sentences",
    ) -> None:
        tokenizer.no_truncation()
        tokenizer.no_padding()
        self._tokenizer = tokenizer
        self.kept, self.time_bins = list(kept), time_bins
        self.first_time = len(kept)
        self.gained = gained
        """How many of the last `kept` tokens the pretrained T5 lacks."""
        self.spelling = spelling
        own_ids = {source: own for own, source in enumerate(kept)}
        self.sentinels = [own_ids[source] for source in _sentinel_ids(tokenizer)]
        self.special = {PAD, EOS, UNKNOWN, *self.sentinels}
        # Text that spells out "</s>" must not end a sequence.
        self._word_ids = {src: own for src, own in own_ids.items() if own not in self.special}

    @classmethod
    def of(
        cls,
        tokenizer: Tokenizer,
        time_bins: int,
        texts: Iterable[str] | None,
        first_gained: int | None = None,
        spelling: Spelling = "sentences",
    ) -> "Vocabulary":
        """All of the tokenizer's tokens, or with `texts` only those that they use."""
        control = tuple(tokenizer.id_to_token(id_) for id_ in (PAD, EOS, UNKNOWN))
        if control != _CONTROL_TOKENS or not _sentinel_ids(tokenizer):
            raise InputError(
                "prepare.text.t5 does not have a T5 tokenizer, which starts with "
                f"{', '.join(_CONTROL_TOKENS)} and has {_SENTINELS[0]}"
            )
        kept: Sequence[int] = range(tokenizer.get_vocab_size())
        if texts is not None:
            used = {id_ for text in texts for id_ in tokenizer.encode(text).ids}
            kept = sorted({PAD, EOS, UNKNOWN, *used, *_sentinel_ids(tokenizer)})
        gained = 0 if first_gained is None else sum(source >= first_gained for source in kept)
        return cls(tokenizer, kept, time_bins, gained, spelling)

    def __len__(self) -> int:
        return self.first_time + self.time_bins

    @property
    def labels(self) -> list[str]:
        """What each token stands for, in any vocabulary."""
        times = [f"<time {number} of {self.time_bins}>" for number in range(self.time_bins)]
        return [str(self._tokenizer.id_to_token(source)) for source in self.kept] + times

    def encode(self, text: str) -> list[int]:
        sources = self._tokenizer.encode(text, add_special_tokens=False).ids
        return [self._word_ids.get(source, UNKNOWN) for source in sources]

    def decode(self, tokens: Iterable[int]) -> str:
        """The text of the word tokens. All others are passed over."""
        words = (t for t in tokens if 0 <= t < self.first_time and t not in self.special)
        text = " ".join(self._tokenizer.decode([self.kept[token] for token in words]).split())
        return _as_lower_case(text) if self.spelling == "lower_case" else text

    def save(self, folder: Path) -> None:
        (folder / "tokenizer.json").write_text(self._tokenizer.to_str(), encoding="utf-8")
        names = ("kept", "time_bins", "gained", "spelling")
        write_json(folder / "vocabulary.json", {name: getattr(self, name) for name in names})

    @classmethod
    def load(cls, folder: Path) -> "Vocabulary":
        path, index = folder / "tokenizer.json", read_json(folder / "vocabulary.json")
        content = read_bytes(path)
        try:
            tokenizer = Tokenizer.from_buffer(content)
        except ValueError as error:
            raise InputError(f"{path} is damaged: {error}") from None
        return cls(tokenizer, **index)


def _sentinel_ids(tokenizer: Tokenizer) -> list[int]:
    ids = (tokenizer.token_to_id(sentinel) for sentinel in _SENTINELS)
    return [id_ for id_ in ids if id_ is not None]
