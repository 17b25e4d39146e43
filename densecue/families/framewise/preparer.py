"""Framewise's captions, words and statistics, and its arrays for one video."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import sparse

from densecue.families.caption_overlap import CaptionTable
from densecue.families.corpus import TrainingCorpus, average_into, standardise
from densecue.families.framewise.settings import Preparation
from densecue.families.interface import Preparer
from densecue.files import fingerprint, read_arrays, read_json, write_arrays, write_json
from densecue.pretrained import Pretrained
from densecue.retrieval.store import unit_length
from densecue.schema import Event, Video
from densecue.words import split_words

_TEXT = "captions.json"
_STATISTICS = "statistics.safetensors"


class Assets:
    def __init__(self, folder: Path) -> None:
        text = read_json(folder / _TEXT)
        self.captions: list[str] = text["captions"]
        self.caption_counts: list[int] = text["caption_counts"]
        self.words: list[str] = text["words"]
        self.has_speech: bool = text["has_speech"]
        self.events_per_video: float = text["events_per_video"]
        encoder = text.get("speech_encoder")
        self.speech_encoder = Pretrained(**encoder) if encoder else None
        self.speech_width: int = text.get("speech_width", 0)
        self._videos: list[list[int]] = text.get("videos", [])
        self._as_written: bool = text.get("as_written", False)
        self.table = CaptionTable(self.captions)
        self.word_ids = {word: number for number, word in enumerate(self.words)}
        self._idf = np.array(text["idf"], np.float32)
        self.statistics = read_arrays(folder / _STATISTICS)["frames"]

    def split_words(self, text: str) -> list[str]:
        # A model of version 0.1 knows its words by the rule that it was trained with.
        return split_words(text) if self._as_written else re.findall(r"\w+", text.lower())

    def _key(self, caption: str) -> str:
        return caption if self._as_written else " ".join(self.split_words(caption))

    @cached_property
    def _caption_ids(self) -> dict[str, int]:
        return {self._key(caption): number for number, caption in enumerate(self.captions)}

    @cached_property
    def videos(self) -> sparse.csr_array | None:
        """(training videos, captions): 1 where the video has it. Version 0.1 stored none."""
        if not self._videos:
            return None
        columns, starts = np.concatenate(self._videos), np.cumsum([0, *map(len, self._videos)])
        shape = len(self._videos), len(self.captions)
        return sparse.csr_array((np.ones(len(columns)), columns.astype(int), starts), shape)

    def caption_id(self, caption: str) -> int:
        """−1 for a caption that the model cannot choose."""
        return self._caption_ids.get(self._key(caption), -1)

    def tf_idf(self, captions: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Each caption's word ids and their weights, of unit length and padded with zeros."""
        known = self.word_ids
        terms = ([*self.split_words(text), _own_term(text)] for text in captions)
        bags = [Counter(known[term] for term in own if term in known) for own in terms]
        ids = np.zeros((len(bags), max(1, *map(len, bags))), np.int64)
        weights = np.zeros(ids.shape, np.float32)
        for row, bag in enumerate(bags):
            ids[row, : len(bag)], weights[row, : len(bag)] = list(bag), list(bag.values())
        weights *= self._idf[ids]
        return ids, weights / np.linalg.norm(weights, axis=1, keepdims=True).clip(1e-9)


def _own_term(caption: str) -> str:
    """A whole caption as an entry among the words, none of which begins with a space."""
    return f" {caption}"


def _alike(captions: Sequence[str], words: set[str]) -> list[str]:
    """The captions that their words cannot tell apart: "dog bites man" and "man bites dog"."""
    bags = {caption: frozenset(words.intersection(split_words(caption))) for caption in captions}
    users = Counter(bags.values())
    return [caption for caption, bag in bags.items() if users[bag] > 1 or not bag]


def fit_assets(settings: Preparation, corpus: TrainingCorpus, folder: Path) -> None:
    counts: Counter[str] = Counter()
    spoken: Counter[str] = Counter()
    for video, events in corpus.examples():
        counts.update(event.sentence for event in events)
        if settings.speech:
            spoken.update({word for line in video.speech for word in split_words(line.sentence)})
    # In the order of a hash, so that any stretch of the list is a fair sample of it.
    shuffled = sorted(counts, key=fingerprint)
    commonest = set(sorted(shuffled, key=lambda text: -counts[text])[: settings.max_captions])
    kept = [text for text in shuffled if text in commonest]
    written = Counter(word for text in counts for word in set(split_words(text)))
    frequency = written + spoken
    words = sorted(frequency, key=lambda word: (-frequency[word], word))[: settings.max_vocabulary]
    words += map(_own_term, _alike(kept, set(words)))
    numbers = {caption: number for number, caption in enumerate(kept)}
    text = {
        "captions": kept,
        "caption_counts": [counts[text] for text in kept],
        "words": words,
        "idf": [1 + math.log((1 + len(counts)) / (1 + written[word])) for word in words],
        "has_speech": bool(spoken),
        "events_per_video": counts.total() / corpus.videos,
        "as_written": True,
        "videos": [
            sorted(numbers[c] for c in numbers.keys() & v) for v in corpus.captions.values()
        ],
    }
    if spoken and settings.speech_encoder:
        from transformers import AutoConfig

        encoder = Pretrained.pinned(settings.speech_encoder)
        width = encoder.load(AutoConfig).hidden_size
        text |= {"speech_encoder": asdict(encoder), "speech_width": width}
    write_json(folder / _TEXT, text)
    write_arrays(folder / _STATISTICS, {"frames": corpus.moments.mean_and_deviation()})


class FramewisePreparer(Preparer):
    def __init__(self, settings: Preparation, assets: Assets) -> None:
        super().__init__()
        self._settings, self._assets = settings, assets

    def _frame_count(self, video: Video) -> int:
        frames = round(video.duration / self._settings.seconds_per_frame)
        return min(max(frames, self._settings.min_frames), self._settings.max_frames)

    def inputs(self, video: Video) -> dict[str, np.ndarray]:
        frames = average_into(video.features, self._frame_count(video))
        example = {
            "frames": standardise(frames, self._assets.statistics),
            "frame_count": np.array(len(frames), np.int64),
            "duration": np.array(video.duration, np.float64),
        }
        return example | self._speech(video) if self._assets.has_speech else example

    def timed_words(self, video: Video) -> tuple[list[str], list[float]]:
        """The spoken words and their seconds. A line's words are spread evenly over it."""
        timed = []
        for line in video.speech:
            words = self._assets.split_words(line.sentence)
            for place, word in enumerate(words):
                share = (place + 0.5) / len(words)
                timed.append((word, line.start + share * (line.end - line.start)))
        return [word for word, _ in timed], [seconds for _, seconds in timed]

    def _speech(self, video: Video) -> dict[str, np.ndarray]:
        """Each known word with its time as a share, and the text encoder's view of each frame."""
        words, seconds = self.timed_words(video)
        shares = (np.array(seconds, np.float32) / video.duration).clip(0, 1)
        ids = np.array([self._assets.word_ids.get(word, -1) for word in words], np.int64)
        example = {
            "speech": ids[ids >= 0],
            "speech_times": shares[ids >= 0],
            "speech_length": np.array((ids >= 0).sum(), np.int64),
        }
        if self._assets.speech_encoder:
            example["speech_frames"] = self._speech_frames(words, shares, self._frame_count(video))
        return example

    @cached_property
    def _encode_words(self) -> Callable[[Sequence[str]], np.ndarray]:
        from densecue.retrieval.encoders import word_encoder

        assert self._assets.speech_encoder
        return word_encoder(self._assets.speech_encoder)

    def _speech_frames(self, words: list[str], shares: np.ndarray, frames: int) -> np.ndarray:
        """The direction of each frame's words in the encoder's space, and their log count."""
        sums = np.zeros((frames, self._assets.speech_width), np.float32)
        rows = (shares * frames).astype(int).clip(max=frames - 1)
        if words:
            np.add.at(sums, rows, self._encode_words(words))
        directions = unit_length(sums) * math.sqrt(sums.shape[1])
        counts = np.log1p(np.bincount(rows, minlength=frames))
        return np.column_stack([directions, counts]).astype(np.float16)

    def targets(self, video: Video, events: Sequence[Event]) -> dict[str, np.ndarray]:
        spans = np.array([(event.start, event.end) for event in events]) / video.duration
        lengths = (spans[:, 1] - spans[:, 0]) * self._frame_count(video)
        self.tally["events shorter than half a frame"] += int((lengths < 0.5).sum())
        sentences = [event.sentence for event in events]
        words, weights = self._assets.tf_idf(sentences)
        return {
            "event_count": np.array(len(events), np.int64),
            "spans": spans.astype(np.float32),
            "caption_ids": np.array([*map(self._assets.caption_id, sentences)], np.int64),
            "caption_words": words,
            "caption_weights": weights,
        }
