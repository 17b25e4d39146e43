"""The training split that assets are fitted on, and the pooling and standardising of features."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from densecue import storage
from densecue.config.card import TRAIN_SPLIT, Card
from densecue.data.features import checked_features
from densecue.data.shards import Shards
from densecue.data.splits import training_events
from densecue.errors import InputError
from densecue.files import fingerprint, fingerprint_path
from densecue.formats.listings import read_captions
from densecue.identifiers import IdIndex
from densecue.retrieval import StoreSettings
from densecue.retrieval.store import CaptionStore, unit_length
from densecue.retrieval.text_space import TextSpace
from densecue.schema import Event, Video

# Raise it when the same data gives other embeddings, to retire cached ones.
_TEXT_VERSION = 2
# A deviation below this share of a dimension's mean is only float32's rounding.
_ROUNDING = 1e-6
# A dimension whose range is more deviations than this is rarely active. Normal values span 10.
_WIDEST_STEADY_RANGE = 20
# Such a one counts as silent if its deviation is below this share of the others'.
_FAINT = 1e-3
# The dimensions of one encoder are far more alike than this.
_OTHER_SCALE = 30


def average_into(features: np.ndarray, rows: int) -> np.ndarray:
    """The mean over each of `rows` equal parts. A feature row counts by the time that it shares."""
    edges = np.linspace(0, len(features), rows + 1)
    whole = np.minimum(edges.astype(int), len(features) - 1)
    before = np.cumsum(features, axis=0, dtype=np.float64)[whole] - features[whole]
    integral = before + (edges - whole)[:, None] * features[whole]
    return np.asarray(np.diff(integral, axis=0) * (rows / len(features)), np.float32)


class Moments:
    """Running statistics of each dimension of some vectors."""

    def __init__(self, width: int) -> None:
        self._count, self._sums = 0, np.zeros((2, width))
        self._lowest, self._highest = np.full(width, np.inf), np.full(width, -np.inf)

    def add(self, vectors: np.ndarray) -> None:
        vectors = vectors.astype(np.float64)
        self._count += len(vectors)
        self._sums += [vectors.sum(axis=0), np.square(vectors).sum(axis=0)]
        self._lowest = np.minimum(self._lowest, vectors.min(axis=0))
        self._highest = np.maximum(self._highest, vectors.max(axis=0))

    def mean_and_deviation(self) -> np.ndarray:
        """Each dimension has its own scale, unless it was constant or all but silent in training.

        Such a one gets the others' scale, so that it is not blown up when it does vary.
        """
        mean, mean_square = self._sums / self._count
        deviation = np.sqrt(np.maximum(mean_square - mean**2, 0))
        varies = deviation > _ROUNDING * np.abs(mean)
        typical = np.quantile(deviation[varies], 0.9, method="lower") if varies.any() else 1.0
        is_rare = self._highest - self._lowest > _WIDEST_STEADY_RANGE * deviation
        is_silent = ~varies | (is_rare & (deviation < _FAINT * typical))
        deviation[is_silent] = np.maximum(typical, np.abs(mean[is_silent]))
        return np.stack([mean, deviation]).astype(np.float32)

    def scales(self) -> np.ndarray:
        """Divisors that bring dimensions of another scale, such as a clock, to that of the rest.

        They are 1 for the rest, so they leave the cosines of ordinary features as they are.
        """
        deviation = self.mean_and_deviation()[1]
        ratios = deviation / np.quantile(deviation, 0.5, method="lower")
        is_usual = (ratios < _OTHER_SCALE) & (ratios > 1 / _OTHER_SCALE)
        return np.where(is_usual, np.float32(1), ratios)


def standardise(vectors: np.ndarray, mean_and_deviation: np.ndarray) -> np.ndarray:
    """In float16, which halves what is stored and streamed."""
    mean, deviation = mean_and_deviation
    limit = np.finfo(np.float16).max
    return np.asarray(np.clip((vectors - mean) / deviation, -limit, limit), np.float16)


def local_text_encoder(card: Card) -> Path | None:
    """The file or folder that the card's text encoder reads, unless it is downloaded."""
    encoder = card.text_encoder
    source = {
        "open_clip": Path(encoder.clip_weights),
        "siglip": Path(encoder.clip_model),
        "aligned": Path(encoder.sentence_model),
        "word_vectors": card.path(encoder.word_vectors),
    }[encoder.kind]
    return source if source.is_absolute() and source.exists() else None


def text_encoder_key(card: Card) -> str:
    """A hash of the card's text encoder, with the content of any local file that it reads."""
    source = local_text_encoder(card)
    return fingerprint([card.text_encoder.to_json(), source and fingerprint_path(source)])


class TrainingCorpus:
    """Embeddings are slow to make, so they are kept under `cache` and shared among runs."""

    def __init__(self, card: Card, shards: Shards, cache: Path, device: str = "cpu") -> None:
        """The text encoder runs on `device`."""
        self.card, self._shards, self._cache, self._device = card, shards, cache, device
        self.videos: int = shards.split(TRAIN_SPLIT)["videos"]
        self.feature_width: int = shards.feature_recipe["width"]

    def examples(self) -> Iterator[tuple[Video, tuple[Event, ...]]]:
        """Each training video with its cleaned events, read a shard at a time."""
        for video, events in self._shards.records(TRAIN_SPLIT):
            yield video, training_events(events, video.duration)

    @cached_property
    def captions(self) -> dict[str, list[str]]:
        return {video.id: [e.sentence for e in events] for video, events in self.examples()}

    @cached_property
    def moments(self) -> Moments:
        """Of all frames."""
        moments = Moments(self.feature_width)
        for video, _ in self.examples():
            moments.add(video.features)
        return moments

    @cached_property
    def _key(self) -> list[object]:
        data = self._shards.split(TRAIN_SPLIT)["fingerprint"]
        return [_TEXT_VERSION, data, text_encoder_key(self.card)]

    @property
    def _text_folder(self) -> Path:
        return self._cache / "text" / fingerprint(self._key)

    def _store_folder(self, settings: StoreSettings) -> Path:
        contents = [fingerprint_path(file) for file in settings.files]
        key = [self._key, self._shards.fingerprint, settings.to_json(), contents]
        return self._cache / "stores" / fingerprint(key)

    def runs_text_encoder(self, store: StoreSettings | None = None) -> bool:
        """Whether a pretrained network must run for that store, or else for `text_space`."""
        if self.card.text_encoder.kind == "word_vectors" or (store and store.embeddings):
            return False
        folder = self._store_folder(store) if store and store.files else self._text_folder
        return not storage.fetch(folder)

    @cached_property
    def text_space(self) -> TextSpace:
        def fit(folder: Path) -> None:
            encoder = self.card.text_encoder
            words = self.card.path(encoder.word_vectors)
            scales = self.moments.scales()
            TextSpace.fit(encoder, self.examples(), words, self._device, scales).save(folder)

        return TextSpace.load(storage.cached(self._text_folder, fit), self._device)

    def store(self, settings: StoreSettings) -> CaptionStore:
        if not settings.files:
            return self._build_store(settings)
        folder = self._store_folder(settings)
        storage.cached(folder, lambda scratch: self._build_store(settings).save(scratch))
        return CaptionStore.load(folder)

    def _build_store(self, settings: StoreSettings) -> CaptionStore:
        ready = self._read_embeddings(Path(settings.embeddings)) if settings.embeddings else None
        if settings.captions:
            pairs = read_captions(Path(settings.captions))
        elif ready is not None:
            pairs = [("", f"embedding {row}") for row in range(len(ready))]
        else:
            pairs = [(id_, text) for id_, texts in self.captions.items() for text in texts]
        if ready is not None and len(ready) != len(pairs):
            raise InputError(
                f"{settings.embeddings} has {len(ready)} rows, "
                f"but {settings.captions} has {len(pairs)} captions"
            )

        rows = self._chosen_rows([owner for owner, _ in pairs], settings)
        captions = [pairs[row][1] for row in rows]
        training = IdIndex(self.captions)
        owners = [training.match(pairs[row][0]) or "" for row in rows]
        if ready is not None:
            return CaptionStore(captions, owners, ready[rows], np.zeros(self.feature_width))
        space = self.text_space
        return CaptionStore(captions, owners, space.embed(captions), space.centre, space.scales)

    def _chosen_rows(self, owners: list[str], settings: StoreSettings) -> np.ndarray:
        held_out: set[str] = set()
        if settings.captions:
            for split in set(self._shards.manifest["splits"]) - {TRAIN_SPLIT}:
                held_out.update(*self._shards.references(split))
        index = IdIndex(held_out)
        rows = [row for row, owner in enumerate(owners) if not index.candidates(owner)]
        if not rows:
            raise InputError(f"{settings.captions} holds only captions of held-out videos")
        size = max(1, round(len(rows) * settings.fraction))
        return np.sort(np.random.default_rng(settings.seed).permutation(rows)[:size])

    def _read_embeddings(self, path: Path) -> np.ndarray:
        try:
            embeddings = checked_features(np.load(path, allow_pickle=False))
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"{path} is not a usable .npy of embeddings: {error}") from None
        if embeddings.shape[1] != self.feature_width:
            raise InputError(
                f"the embeddings in {path} are {embeddings.shape[1]} wide, "
                f"but the features are {self.feature_width} wide"
            )
        return unit_length(embeddings)
