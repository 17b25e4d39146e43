"""What MCCL takes from the training split: words, concepts, statistics and the caption store."""

import math
from collections import Counter
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from densecue.errors import InputError
from densecue.families.corpus import TrainingCorpus
from densecue.families.mccl.frames import retrieve, video_frames
from densecue.families.mccl.settings import Preparation
from densecue.families.mccl.words import (
    LowerCaseVocabulary,
    Vocabulary,
    by_frequency,
    choose_concepts,
    choose_vocabulary,
)
from densecue.families.standardising import Moments, standardise
from densecue.files import read_arrays, read_json, write_arrays, write_json
from densecue.retrieval.store import CaptionStore
from densecue.retrieval.text_space import TextSpace
from densecue.words import split_words

_WORDS = "words.json"
_STATISTICS = "statistics.safetensors"
# Enough for a mean and a deviation, and it spares large data sets a second pass of retrieval.
_VIDEOS_FOR_STATISTICS = 2000


class Assets:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        words = read_json(folder / _WORDS)
        kind = Vocabulary if words.get("as_written") else LowerCaseVocabulary
        self.vocabulary = kind(words["vocabulary"])
        self.concepts: list[str] = words["concepts"]
        self.concept_priors: list[float] = words["concept_priors"]
        self._statistics = read_arrays(folder / _STATISTICS)
        self.feature_width = self._statistics["frames"].shape[1]

    @cached_property
    def store(self) -> CaptionStore:
        return CaptionStore.load(self._folder)

    @cached_property
    def text_space(self) -> TextSpace:
        return TextSpace.load(self._folder)

    def standardise(self, kind: str, vectors: np.ndarray) -> np.ndarray:
        """`frames` or `retrieved` vectors at unit variance: Eq. 2 is uniform on unit vectors."""
        return standardise(vectors, self._statistics[kind])


def fit_assets(settings: Preparation, corpus: TrainingCorpus, folder: Path) -> None:
    write_json(folder / _WORDS, _fit_words(settings, corpus.captions))
    if settings.embed_captions:
        corpus.text_space.save(folder)
    store = corpus.store(settings.retrieval.store) if settings.retrieval.enabled else None
    moments = {"frames": Moments(corpus.feature_width)}
    if store is not None:
        store.save(folder)
        moments["retrieved"] = Moments(corpus.feature_width)
    stride = math.ceil(corpus.videos / _VIDEOS_FOR_STATISTICS)
    for video, _ in islice(corpus.examples(), 0, None, stride):
        frames = video_frames(video.features, settings)
        moments["frames"].add(frames)
        if store is not None:
            moments["retrieved"].add(retrieve(frames, video.id, store, settings.retrieval))
    write_arrays(folder / _STATISTICS, {k: m.mean_and_deviation() for k, m in moments.items()})


def _fit_words(settings: Preparation, captions: dict[str, list[str]]) -> dict[str, object]:
    texts = [caption for video in captions.values() for caption in video]
    vocabulary = choose_vocabulary(texts, settings.min_word_count)
    if not vocabulary:
        raise InputError(
            f"no word of the training captions occurs prepare.min_word_count="
            f"{settings.min_word_count} times; lower it"
        )
    concepts = []
    if settings.concepts.enabled:
        ranked = by_frequency(word for text in texts for word in split_words(text))
        concepts = choose_concepts((word for word, _ in ranked), settings.concepts.count)
        if not concepts:
            raise InputError(
                "the training captions have no noun, verb or adjective; "
                "set prepare.concepts.enabled=false"
            )
    videos_with = Counter(
        w for video in captions.values() for w in set(split_words(" ".join(video)))
    )
    # Smoothed, so that a concept in every video still has a finite logit.
    priors = [(videos_with[concept] + 0.5) / (len(captions) + 1) for concept in concepts]
    return {
        "vocabulary": vocabulary,
        "concepts": concepts,
        "concept_priors": priors,
        "as_written": True,
    }
