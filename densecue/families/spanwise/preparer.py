"""Framewise's assets and arrays, with the text that the writer reads and learns.

Spans are known only once the network has run, so a batch carries text and not tokens.
"""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from densecue.errors import InputError
from densecue.families.corpus import TrainingCorpus
from densecue.families.framewise import preparer as framewise
from densecue.families.spanwise.settings import UNSPELLED, Preparation
from densecue.files import read_json, write_json
from densecue.pretrained import Pretrained
from densecue.schema import Event, Video

_WRITER = "writer.json"
_MOST_TOKENS = 256
# Beam search may forbid what fewer than this share of the training captions do.
_RARE = 0.01


def as_array(value: Any) -> np.ndarray:
    """JSON as bytes, which a batch can pad and stack."""
    return np.frombuffer(json.dumps(value, ensure_ascii=False).encode(), np.uint8).copy()


def from_array(padded: np.ndarray) -> Any:
    return json.loads(padded.tobytes().rstrip(b"\0"))


def load_tokenizer(base: Pretrained | None) -> Any:
    from transformers import AutoTokenizer, ByT5Tokenizer

    return base.load(AutoTokenizer) if base else ByT5Tokenizer(extra_ids=0)


def caption_tokens(tokenizer: Any, caption: str) -> list[int]:
    """Text that spells out a special token, such as "</s>", stays text."""
    return list(tokenizer.encode(caption, add_special_tokens=False, split_special_tokens=True))


def caption_text(tokenizer: Any, tokens: Sequence[int]) -> str:
    text = tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    return " ".join(text.split())


class Assets(framewise.Assets):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        writer = read_json(folder / _WRITER)
        self.base = Pretrained(**writer["base"]) if writer["base"] else None
        self.max_tokens: int = writer["max_tokens"]
        self.unrepeated_tokens: int = writer["unrepeated_tokens"]
        """Hardly a training caption has a run of this many tokens twice."""

    @cached_property
    def tokenizer(self) -> Any:
        return load_tokenizer(self.base)


def fit_assets(settings: Preparation, corpus: TrainingCorpus, folder: Path) -> None:
    framewise.fit_assets(settings, corpus, folder)
    base = Pretrained.pinned(settings.writer) if settings.writer else None
    tokenizer = load_tokenizer(base)
    if tokenizer.eos_token_id is None:
        raise InputError(f"prepare.writer={settings.writer} has no token that ends a text")
    distinct = {caption for captions in corpus.captions.values() for caption in captions}
    tokens = [caption_tokens(tokenizer, caption) for caption in distinct]
    size = 2
    while sum(_repeats(own, size) for own in tokens) > _RARE * len(tokens):
        size += 1
    writer = {
        "base": base and asdict(base),
        "max_tokens": min(max(map(len, tokens)) + 1, _MOST_TOKENS),
        "unrepeated_tokens": size,
    }
    write_json(folder / _WRITER, writer)


def _repeats(tokens: list[int], size: int) -> bool:
    runs = Counter(zip(*(tokens[shift:] for shift in range(size)), strict=False))
    return max(runs.values(), default=0) > 1


class SpanwisePreparer(framewise.FramewisePreparer):
    _assets: Assets

    def inputs(self, video: Video) -> dict[str, np.ndarray]:
        example = super().inputs(video)
        words, seconds = self.timed_words(video) if self._assets.has_speech else ([], [])
        # Lines may overlap, and their words would then be shuffled if they were sorted by time.
        example["transcript"] = as_array([words, np.maximum.accumulate(seconds).round(2).tolist()])
        if video.segments is not None:
            example["segments"] = as_array(video.segments)
        return example

    def targets(self, video: Video, events: Sequence[Event]) -> dict[str, np.ndarray]:
        captions, tokenizer = [event.sentence for event in events], self._assets.tokenizer
        for caption in captions:
            spelled = caption_text(tokenizer, caption_tokens(tokenizer, caption))
            self.tally[UNSPELLED] += spelled != " ".join(caption.split())
        return super().targets(video, events) | {"captions": as_array(captions)}
