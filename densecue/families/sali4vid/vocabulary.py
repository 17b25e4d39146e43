"""The model's tokens, events as a sequence of them, and T5's span corruption."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile
from pathlib import Path
from typing import Literal

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from densecue.data.profile import pieces
from densecue.errors import InputError
from densecue.families.sali4vid.settings import Loss
from densecue.files import read_bytes, read_json, write_json
from densecue.schema import Event

PAD, EOS, UNKNOWN = 0, 1, 2
_CONTROL_TOKENS = ("<pad>", "</s>", "<unk>")
_SENTINELS = tuple(f"<extra_id_{number}>" for number in range(100))
_SPACE = "▁"
# Rarer words are spelled out.
_MOST_GAINED_WORDS = 8000
# A log-probability among those of T5's own tokens.
_GAINED_SCORE = -10.0
# Without it, rounding can drop a time that lies exactly on a bin into the bin below.
_ROUNDING = 1e-9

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


@dataclass(eq=False, repr=False)
class Vocabulary:
    """Token `i` is the tokenizer's `kept[i]`, and token `first_time + b` is time bin `b`."""

    tokenizer: Tokenizer
    kept: list[int]
    time_bins: int
    gained: int = 0
    """How many of the last `kept` tokens the pretrained T5 lacks."""
    spelling: Spelling = "sentences"

    def __post_init__(self) -> None:
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        self.first_time = len(self.kept)
        own_ids = {source: own for own, source in enumerate(self.kept)}
        self.sentinels = [own_ids[source] for source in _sentinel_ids(self.tokenizer)]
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
            return cls(tokenizer, list(range(tokenizer.get_vocab_size())), time_bins)
        used = {id_ for text in texts for id_ in tokenizer.encode(text).ids}
        kept = sorted({PAD, EOS, UNKNOWN, *used, *_sentinel_ids(tokenizer)})
        return cls(tokenizer, kept, time_bins)

    def __len__(self) -> int:
        return self.first_time + self.time_bins

    @property
    def labels(self) -> list[str]:
        """What each token stands for, in any vocabulary."""
        times = [f"<time {number} of {self.time_bins}>" for number in range(self.time_bins)]
        return [str(self.tokenizer.id_to_token(source)) for source in self.kept] + times

    def encode(self, text: str) -> list[int]:
        sources = self.tokenizer.encode(text, add_special_tokens=False).ids
        return [self._word_ids.get(source, UNKNOWN) for source in sources]

    def decode(self, tokens: Iterable[int]) -> str:
        """The text of the word tokens. All others are passed over."""
        words = (t for t in tokens if 0 <= t < self.first_time and t not in self.special)
        text = " ".join(self.tokenizer.decode([self.kept[token] for token in words]).split())
        return _as_lower_case(text) if self.spelling == "lower_case" else text

    def save(self, folder: Path) -> None:
        (folder / "tokenizer.json").write_text(self.tokenizer.to_str(), encoding="utf-8")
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


def seconds_to_bin(seconds: float, duration: float, bins: int) -> int:
    within = min(max(seconds, 0.0), duration)
    return math.floor((bins - 1) * within / duration + _ROUNDING)


def bin_to_seconds(time_bin: int, duration: float, bins: int) -> float:
    return time_bin / (bins - 1) * duration


def events_to_tokens(
    events: Iterable[Event], duration: float, vocabulary: Vocabulary, are_speech: bool = False
) -> list[int]:
    """The events that have words, in order of time, without the EOS."""
    spell = str.strip if vocabulary.spelling == "written" and not are_speech else as_sentence
    tokens = []
    for event in sorted(events, key=lambda event: event.start):
        if words := vocabulary.encode(spell(event.sentence)):
            for seconds in (event.start, event.end):
                time_bin = seconds_to_bin(seconds, duration, vocabulary.time_bins)
                tokens.append(vocabulary.first_time + time_bin)
            tokens += words
    return tokens


def tokens_to_events(
    tokens: Iterable[int], duration: float, vocabulary: Vocabulary, running: Sequence[float] = ()
) -> list[Event]:
    """The well-formed events before the first EOS, from any tokens at all.

    The last two of a run of time tokens open an event. A lone time token opens none. With the
    `running` log-probability at each token, an event's confidence is its tokens' geometric mean.
    """
    first_time, bins = vocabulary.first_time, vocabulary.time_bins
    said = list(takewhile(lambda token: token != EOS, tokens))
    # For each event, the places of its two time tokens and of its words.
    opened: list[list[int]] = []
    for are_times, group in groupby(range(len(said)), lambda at: 0 <= said[at] - first_time < bins):
        run = list(group)
        if are_times and len(run) >= 2:
            opened.append(run[-2:])
        elif not are_times and opened:
            opened[-1].extend(run)

    events, totals = [], [0.0, *running]
    for places in opened:
        start, end = (bin_to_seconds(said[at] - first_time, duration, bins) for at in places[:2])
        sentence = vocabulary.decode(said[at] for at in places[2:])
        first, after = places[0], places[-1] + 1
        mean = math.exp((totals[after] - totals[first]) / (after - first)) if running else None
        if end > start and sentence:
            events.append(Event(start, end, sentence, mean))
    return events


@dataclass(frozen=True)
class SpanCorruption:
    """Lengths include the EOS, which is never corrupted."""

    settings: Loss
    sentinels: Sequence[int]

    def target_length(self, speech_length: int) -> int:
        """The length of the target that `corrupt` will give, or 0 if there is too little speech."""
        if speech_length < 3:
            return 0
        return sum(self._hidden_tokens_and_spans(speech_length - 1)) + 1

    def corrupt(self, speech: Sequence[int], seed: int) -> tuple[list[int], list[int]]:
        """The speech with a sentinel in place of each hidden span, and the target to restore it."""
        tokens, rng = list(speech[:-1]), np.random.default_rng(seed)
        hidden, spans = self._hidden_tokens_and_spans(len(tokens))
        # One more part than there are spans, and a token lent to each outer part so that it may be
        # empty: a span can then lie anywhere, the two ends included.
        shown_lengths = _random_parts(len(tokens) - hidden + 2, spans + 1, rng)
        shown_lengths[0] -= 1
        hidden_lengths = _random_parts(hidden, spans, rng)

        corrupted, target, position = [], [], 0
        for span, length in enumerate(hidden_lengths):
            start = position + shown_lengths[span]
            corrupted += [*tokens[position:start], self.sentinels[span]]
            position = start + length
            target += [self.sentinels[span], *tokens[start:position]]
        return [*corrupted, *tokens[position:], EOS], [*target, EOS]

    def _hidden_tokens_and_spans(self, tokens: int) -> tuple[int, int]:
        hidden = min(max(round(tokens * self.settings.noise_density), 1), tokens - 1)
        spans = max(round(hidden / self.settings.mean_noise_span), 1)
        return hidden, min(spans, tokens - hidden, len(self.sentinels))


def _random_parts(total: int, parts: int, rng: np.random.Generator) -> list[int]:
    """Positive lengths that sum to `total`, with every such split equally likely."""
    cuts = np.sort(rng.choice(total - 1, parts - 1, replace=False)) + 1
    return list(np.diff([0, *cuts, total]).tolist())
