"""MCCL's vocabulary, concepts and other assets, and its arrays for one video."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import numpy as np

from densecue.data.profile import pieces
from densecue.errors import InputError
from densecue.families.corpus import Moments, TrainingCorpus, average_into, standardise
from densecue.families.interface import Preparer
from densecue.families.mccl.settings import Preparation, Prepare, Retrieval
from densecue.files import read_arrays, read_json, write_arrays, write_json
from densecue.retrieval.store import CaptionStore
from densecue.retrieval.text_space import TextSpace
from densecue.schema import Event, Video
from densecue.words import split_words

_WORDS = "words.json"
_STATISTICS = "statistics.safetensors"
# Enough for a mean and a deviation, and it spares large data sets a second pass of retrieval.
_VIDEOS_FOR_STATISTICS = 2000

# END pads and also starts a caption: the LSTM's zero state tells the two apart.
END, UNKNOWN = 0, 1
_SPECIAL = ("<end>", "<unknown>")

_CONTENT_TAGS = ("NN", "VB", "JJ")
_AUXILIARIES = frozenset(
    {"am", "is", "are", "was", "were", "be", "been", "being", "cannot"}
    | {"do", "does", "did", "have", "has", "had", "having"}
)
_CONTRACTION = re.compile(r"n't$|'(re|ve|ll|d|m)$|^(he|she|it|that|there|here|who|what|let)'s$")


def _by_frequency(words: Iterable[str]) -> list[tuple[str, int]]:
    """Most frequent first. Ties go by spelling, so that the order of the data is irrelevant."""
    return sorted(Counter(words).items(), key=lambda item: (-item[1], item[0]))


def choose_vocabulary(captions: Iterable[str], min_count: int) -> list[str]:
    """The pieces that occur so often, and the commonest form of each word that does in all."""
    ranked = _by_frequency(piece for caption in captions for piece in pieces(caption))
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


def resample(features: np.ndarray, frames: int) -> np.ndarray:
    """For each of `frames` equal parts of the video, the frame under its middle."""
    rows = (2 * np.arange(frames) + 1) * len(features) // (2 * frames)
    return features[rows].astype(np.float32)


def _video_frames(features: np.ndarray, settings: Prepare) -> np.ndarray:
    return (average_into if settings.pooling == "mean" else resample)(features, settings.frames)


def chunk_means(frames: np.ndarray, chunks: int) -> np.ndarray:
    # Spread the longer chunks evenly, where np.array_split would put them all first.
    edges = np.arange(chunks + 1) * len(frames) // chunks
    return np.add.reduceat(frames, edges[:-1]) / np.diff(edges)[:, None].astype(np.float32)


def _retrieve(
    frames: np.ndarray, video_id: str, store: CaptionStore, settings: Retrieval
) -> np.ndarray:
    """Fs: for each chunk, the mean embedding of its nearest captions."""
    own = video_id if settings.store.exclude_own_captions else None
    return store.retrieve(chunk_means(frames, settings.chunks), settings.k, own)


class Assets:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        words = read_json(folder / _WORDS)
        kind = Vocabulary if words.get("as_written") else LowerCaseVocabulary
        self.vocabulary = kind(words["vocabulary"])
        self.concepts: list[str] = words["concepts"]
        self.concept_priors: list[float] = words["concept_priors"]
        self.statistics = read_arrays(folder / _STATISTICS)
        """Of `frames` and `retrieved`, to standardise them: Eq. 2 is uniform on unit vectors."""
        self.feature_width = self.statistics["frames"].shape[1]

    @cached_property
    def store(self) -> CaptionStore:
        return CaptionStore.load(self._folder)

    @cached_property
    def text_space(self) -> TextSpace:
        return TextSpace.load(self._folder)


def fit_assets(settings: Preparation, corpus: TrainingCorpus, folder: Path) -> None:
    write_json(folder / _WORDS, {**_fit_words(settings, corpus.captions), "as_written": True})
    if settings.embed_captions:
        corpus.text_space.save(folder)
    store = corpus.store(settings.retrieval.store) if settings.retrieval.enabled else None
    moments = {"frames": Moments(corpus.feature_width)}
    if store is not None:
        store.save(folder)
        moments["retrieved"] = Moments(corpus.feature_width)
    stride = math.ceil(corpus.videos / _VIDEOS_FOR_STATISTICS)
    for video, _ in islice(corpus.examples(), 0, None, stride):
        frames = _video_frames(video.features, settings)
        moments["frames"].add(frames)
        if store is not None:
            moments["retrieved"].add(_retrieve(frames, video.id, store, settings.retrieval))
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
        ranked = _by_frequency(word for text in texts for word in split_words(text))
        concepts = choose_concepts((word for word, _ in ranked), settings.concepts.count)
        if not concepts:
            raise InputError(
                "the training captions have no noun, verb or adjective; "
                "set prepare.concepts.enabled=false"
            )
    words_of_videos = (set(split_words(" ".join(video))) for video in captions.values())
    videos_with = Counter(chain.from_iterable(words_of_videos))
    # Smoothed, so that a concept in every video still has a finite logit.
    priors = [(videos_with[concept] + 0.5) / (len(captions) + 1) for concept in concepts]
    return {"vocabulary": vocabulary, "concepts": concepts, "concept_priors": priors}


class McclPreparer(Preparer):
    def __init__(self, settings: Preparation, assets: Assets) -> None:
        super().__init__()
        self._settings, self.assets = settings, assets

    def caption_store(self) -> CaptionStore | None:
        return self.assets.store if self._settings.retrieval.enabled else None

    def inputs(self, video: Video) -> dict[str, np.ndarray]:
        frames = _video_frames(video.features, self._settings)
        example = {
            "frames": standardise(frames, self.assets.statistics["frames"]),
            "duration": np.array(video.duration, np.float64),
        }
        if self._settings.retrieval.enabled:
            retrieved = _retrieve(frames, video.id, self.assets.store, self._settings.retrieval)
            example["retrieved"] = standardise(retrieved, self.assets.statistics["retrieved"])
        if self._settings.true_segments:
            if video.segments is None:
                raise InputError("this model describes given segments, so it needs `segments`")
            example["segment_seconds"] = np.array(video.segments, np.float64).reshape(-1, 2)
            example["segment_count"] = np.array(len(video.segments), np.int64)
        return example

    def targets(self, video: Video, events: Sequence[Event]) -> dict[str, np.ndarray]:
        start, end = np.array([(event.start, event.end) for event in events]).T / video.duration
        sentences, vocabulary = [event.sentence for event in events], self.assets.vocabulary
        example: dict[str, np.ndarray] = {
            "event_count": np.array(len(events), np.int64),
            "spans": np.stack([(start + end) / 2, end - start], axis=1).astype(np.float32),
            **self._caption_arrays([*map(vocabulary.encode, sentences)]),
        }
        if self._settings.concepts.enabled:
            example["concepts"] = self.concept_labels(sentences)
        if self._settings.embed_captions:
            example["caption_embeddings"] = self.assets.text_space.embed(sentences)
        if not self._settings.true_segments:
            beyond = max(0, len(events) - self._settings.queries)
            self.tally["events unmatched for lack of model.queries"] += beyond
            capped = len(events) > self._settings.max_events
            self.tally["videos whose event count is capped at model.max_events"] += capped
        return example

    def concept_labels(self, sentences: Sequence[str]) -> np.ndarray:
        present = {word for text in sentences for word in self.assets.vocabulary.split_words(text)}
        return np.array([concept in present for concept in self.assets.concepts])

    def _caption_arrays(self, captions: list[list[int]]) -> dict[str, np.ndarray]:
        limit = self._settings.max_words
        encoded = [ids[:limit] for ids in captions]
        self.tally["captions cut to prepare.max_words"] += sum(len(c) > limit for c in captions)
        self.tally["words too rare for the vocabulary"] += sum(e.count(UNKNOWN) for e in encoded)
        # Each caption ends with END, which is also the padding.
        lengths = np.array([len(ids) + 1 for ids in encoded], np.int64)
        words = np.zeros((len(encoded), lengths.max()), np.int64)
        for row, ids in enumerate(encoded):
            words[row, : len(ids)] = ids
        return {"words": words, "caption_lengths": lengths}
