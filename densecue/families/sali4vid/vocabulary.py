"""The model's tokens: a tokenizer's, or some of them, followed by the time tokens."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from densecue.errors import InputError
from densecue.files import fingerprint, read_bytes, read_json, write_json

PAD, EOS, UNKNOWN = 0, 1, 2
_CONTROL_TOKENS = ("<pad>", "</s>", "<unk>")
_SENTINELS = tuple(f"<extra_id_{number}>" for number in range(100))


def fit_word_tokenizer(texts: Iterable[str]) -> Tokenizer:
    """One token for each word and punctuation mark of `texts`, with T5's special tokens."""
    splitter = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(), pre_tokenizers.Punctuation()]
    )
    words = sorted({word for text in texts for word, _ in splitter.pre_tokenize_str(text)})
    ids = {token: id_ for id_, token in enumerate([*_CONTROL_TOKENS, *words, *_SENTINELS])}
    tokenizer = Tokenizer(models.WordLevel(ids, unk_token=_CONTROL_TOKENS[UNKNOWN]))
    tokenizer.pre_tokenizer, tokenizer.decoder = splitter, decoders.Metaspace()
    return tokenizer


class Vocabulary:
    """Token `i` is the tokenizer's `kept[i]`, and token `first_time + b` is time bin `b`."""

    def __init__(self, tokenizer: Tokenizer, kept: Sequence[int], time_bins: int) -> None:
        tokenizer.no_truncation()
        tokenizer.no_padding()
        self._tokenizer = tokenizer
        self.kept, self.time_bins = list(kept), time_bins
        self.first_time = len(kept)
        own_ids = {source: own for own, source in enumerate(kept)}
        self.sentinels = [own_ids[source] for source in _sentinel_ids(tokenizer)]
        self.special = {PAD, EOS, UNKNOWN, *self.sentinels}
        # Text that spells out "</s>" must not end a sequence.
        self._word_ids = {src: own for src, own in own_ids.items() if own not in self.special}

    @classmethod
    def of(cls, tokenizer: Tokenizer, time_bins: int, texts: Iterable[str] | None) -> "Vocabulary":
        """All of the tokenizer's tokens, or with `texts` only those that they use."""
        control = tuple(tokenizer.id_to_token(id_) for id_ in (PAD, EOS, UNKNOWN))
        if control != _CONTROL_TOKENS or not _sentinel_ids(tokenizer):
            raise InputError(
                "prepare.text.t5 does not have a T5 tokenizer, which starts with "
                f"{', '.join(_CONTROL_TOKENS)} and has {_SENTINELS[0]}"
            )
        if texts is None:
            return cls(tokenizer, range(tokenizer.get_vocab_size()), time_bins)
        tokenizer.no_truncation()
        used = {id_ for text in texts for id_ in tokenizer.encode(text).ids}
        kept = sorted({PAD, EOS, UNKNOWN, *used, *_sentinel_ids(tokenizer)})
        return cls(tokenizer, kept, time_bins)

    def __len__(self) -> int:
        return self.first_time + self.time_bins

    @property
    def fingerprint(self) -> str:
        return fingerprint([self._tokenizer.id_to_token(source) for source in self.kept])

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
        return " ".join(self._tokenizer.decode([self.kept[token] for token in words]).split())

    def save(self, folder: Path) -> None:
        (folder / "tokenizer.json").write_text(self._tokenizer.to_str(), encoding="utf-8")
        write_json(folder / "vocabulary.json", {"time_bins": self.time_bins, "kept": self.kept})

    @classmethod
    def load(cls, folder: Path) -> "Vocabulary":
        path, index = folder / "tokenizer.json", read_json(folder / "vocabulary.json")
        content = read_bytes(path)
        try:
            tokenizer = Tokenizer.from_buffer(content)
        except ValueError as error:
            raise InputError(f"{path} is damaged: {error}") from None
        return cls(tokenizer, index["kept"], index["time_bins"])


def _sentinel_ids(tokenizer: Tokenizer) -> list[int]:
    ids = (tokenizer.token_to_id(sentinel) for sentinel in _SENTINELS)
    return [id_ for id_ in ids if id_ is not None]
