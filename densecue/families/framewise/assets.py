"""What framewise takes from the training split: its captions, their words, and statistics."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from densecue.decoding.ngrams import CaptionTable, split_words
from densecue.families.corpus import TrainingCorpus
from densecue.families.framewise.settings import Preparation
from densecue.families.standardising import Moments
from densecue.files import fingerprint, read_arrays, read_json, write_arrays, write_json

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
        self.word_ids = {word: number for number, word in enumerate(self.words)}
        self._idf = np.array(text["idf"], np.float32)
        self.statistics = read_arrays(folder / _STATISTICS)["frames"]

    @cached_property
    def table(self) -> CaptionTable:
        return CaptionTable(self.captions)

    @cached_property
    def caption_ids(self) -> dict[str, int]:
        return {_plain(caption): number for number, caption in enumerate(self.captions)}

    def caption_id(self, caption: str) -> int:
        """−1 for a caption that the model cannot choose."""
        return self.caption_ids.get(_plain(caption), -1)

    def tf_idf(self, captions: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Each caption's word ids and their weights, of unit length and padded with zeros."""
        known = self.word_ids
        bags = [Counter(known[w] for w in split_words(text) if w in known) for text in captions]
        ids = np.zeros((len(bags), max(1, *map(len, bags))), np.int64)
        weights = np.zeros(ids.shape, np.float32)
        for row, bag in enumerate(bags):
            ids[row, : len(bag)], weights[row, : len(bag)] = list(bag), list(bag.values())
        weights *= self._idf[ids]
        return ids, weights / np.linalg.norm(weights, axis=1, keepdims=True).clip(1e-9)


def _plain(caption: str) -> str:
    """Captions that differ only in case or punctuation are one."""
    return " ".join(split_words(caption))


def fit_assets(settings: Preparation, corpus: TrainingCorpus, folder: Path) -> None:
    moments = Moments(corpus.feature_width)
    spellings: dict[str, Counter[str]] = {}
    spoken: Counter[str] = Counter()
    for video, events in corpus.examples():
        moments.add(video.features)
        for event in events:
            spellings.setdefault(_plain(event.sentence), Counter())[event.sentence] += 1
        if settings.speech:
            spoken.update({word for line in video.speech for word in split_words(line.sentence)})
    # In the order of a hash, so that any stretch of the list is a fair sample of it.
    shuffled = sorted(spellings, key=fingerprint)
    ranked = sorted(shuffled, key=lambda text: -spellings[text].total())
    commonest = set(ranked[: settings.max_captions])
    kept = [spellings[text] for text in shuffled if text in commonest]
    written = Counter(word for text in ranked for word in set(text.split()))
    frequency = written + spoken
    words = sorted(frequency, key=lambda word: (-frequency[word], word))
    words = words[: settings.max_vocabulary] or [""]
    text = {
        "captions": [counts.most_common(1)[0][0] for counts in kept],
        "caption_counts": [counts.total() for counts in kept],
        "words": words,
        "idf": [1 + math.log((1 + len(ranked)) / (1 + written[word])) for word in words],
        "has_speech": bool(spoken),
        "events_per_video": sum(c.total() for c in spellings.values()) / corpus.videos,
    }
    write_json(folder / _TEXT, text)
    write_arrays(folder / _STATISTICS, {"frames": moments.mean_and_deviation()})
