"""Framewise's assets and arrays, with the text and the frames that the writer gets.

Spans are known only once the network has run, so a batch carries the whole video's text and JPEGs.
"""

import io
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from densecue.config.card import Card
from densecue.errors import InputError
from densecue.families.corpus import TrainingCorpus
from densecue.families.framewise import preparer as framewise
from densecue.families.spanwise.settings import UNSPELLED, Preparation
from densecue.files import read_json, write_json
from densecue.pretrained import Pretrained
from densecue.schema import Event, Video
from densecue.video.vision_language import Chat, takes_frames

_WRITER = "writer.json"
_MOST_TOKENS = 256
# Beam search may forbid what fewer than this share of the training captions do.
_RARE = 0.01
_JPEG_QUALITY = 90


def as_array(value: Any) -> np.ndarray:
    """JSON as bytes, which a batch can pad and stack."""
    return np.frombuffer(json.dumps(value, ensure_ascii=False).encode(), np.uint8).copy()


def from_array(padded: np.ndarray) -> Any:
    return json.loads(padded.tobytes().rstrip(b"\0"))


def as_jpegs(frames: Iterable[Image.Image]) -> dict[str, np.ndarray]:
    content, edges = io.BytesIO(), [0]
    for frame in frames:
        frame.save(content, "JPEG", quality=_JPEG_QUALITY)
        edges.append(content.tell())
    return {"jpegs": np.array(content.getbuffer(), np.uint8), "jpeg_edges": np.array(edges)}


def from_jpegs(jpegs: Any, edges: Any, number: int) -> Image.Image:
    return Image.open(io.BytesIO(np.asarray(jpegs[edges[number] : edges[number + 1]]).tobytes()))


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
        self.takes_frames: bool = writer.get("takes_frames", False)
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
    sees = base is not None and takes_frames(base)
    if base and sees:
        _require_frames_can_be_shown(base, corpus.card)
    distinct = {caption for captions in corpus.captions.values() for caption in captions}
    tokens = [caption_tokens(tokenizer, caption) for caption in distinct]
    size = 2
    while sum(_repeats(own, size) for own in tokens) > _RARE * len(tokens):
        size += 1
    writer = {
        "base": base and asdict(base),
        "takes_frames": sees,
        "max_tokens": min(max(map(len, tokens)) + 1, _MOST_TOKENS),
        "unrepeated_tokens": size,
    }
    write_json(folder / _WRITER, writer)


def _require_frames_can_be_shown(base: Pretrained, card: Card) -> None:
    from transformers import AutoConfig

    subject = f"prepare.writer={base.name} looks at frames"
    if card.videos is None:
        raise InputError(
            f"{subject}, but the card {card.name} has no `videos`. Make one with `densecue prepare "
            "FOLDER`, or name a model that reads text alone."
        )
    if base.load(AutoConfig).is_encoder_decoder or not Chat(base).has_template:
        raise InputError(f"{subject}, but is no chat model. Name its instruction-tuned version.")


def _repeats(tokens: list[int], size: int) -> bool:
    runs = Counter(zip(*(tokens[shift:] for shift in range(size)), strict=False))
    return max(runs.values(), default=0) > 1


class SpanwisePreparer(framewise.FramewisePreparer):
    _assets: Assets
    _settings: Preparation

    def inputs(self, video: Video) -> dict[str, np.ndarray]:
        example = super().inputs(video)
        words, seconds = self.timed_words(video) if self._assets.has_speech else ([], [])
        # Lines may overlap, and their words would then be shuffled if they were sorted by time.
        example["transcript"] = as_array([words, np.maximum.accumulate(seconds).round(2).tolist()])
        if video.segments is not None:
            example["segments"] = as_array(video.segments)
        return example | self._pictures(video) if self._assets.takes_frames else example

    def _pictures(self, video: Video) -> dict[str, np.ndarray]:
        """One for each of the localiser's frames."""
        from densecue.video.frames import frames_at

        if video.source is None:
            raise InputError(
                f"the writer {self._settings.writer} looks at frames, so it needs the file of "
                f"{video.id or 'the video'}, and not only its features"
            )
        count = self._frame_count(video)
        times = video.offset + (np.arange(count) + 0.5) * video.duration / count
        return as_jpegs(frames_at(video.source, times.tolist(), self._settings.picture_side))

    def targets(self, video: Video, events: Sequence[Event]) -> dict[str, np.ndarray]:
        captions, tokenizer = [event.sentence for event in events], self._assets.tokenizer
        for caption in captions:
            spelled = caption_text(tokenizer, caption_tokens(tokenizer, caption))
            self.tally[UNSPELLED] += spelled != " ".join(caption.split())
        return super().targets(video, events) | {"captions": as_array(captions)}
