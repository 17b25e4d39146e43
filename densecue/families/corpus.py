"""The training split, which is all that a family's assets may be fitted on."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from densecue import storage
from densecue.config.card import TRAIN_SPLIT, Card
from densecue.data.cleaning import training_events
from densecue.data.features import checked_features
from densecue.data.shards import Shards
from densecue.errors import InputError
from densecue.families.standardising import Moments
from densecue.files import fingerprint, fingerprint_path
from densecue.formats.caption_files import read_captions
from densecue.identifiers import IdIndex
from densecue.retrieval.settings import StoreSettings
from densecue.retrieval.store import CaptionStore, unit_length
from densecue.retrieval.text_space import TextSpace
from densecue.schema import Event, Video

# Raise it when the same data gives other embeddings, to retire cached ones.
_TEXT_VERSION = 2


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
        self._card, self._shards, self._cache, self._device = card, shards, cache, device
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
        return [_TEXT_VERSION, data, text_encoder_key(self._card)]

    @property
    def _text_folder(self) -> Path:
        return self._cache / "text" / fingerprint(self._key)

    def _store_folder(self, settings: StoreSettings) -> Path:
        contents = [fingerprint_path(file) for file in settings.files]
        key = [self._key, self._shards.fingerprint, settings.to_json(), contents]
        return self._cache / "stores" / fingerprint(key)

    def runs_text_encoder(self, store: StoreSettings | None = None) -> bool:
        """Whether a pretrained network must run for that store, or else for `text_space`."""
        if self._card.text_encoder.kind == "word_vectors" or (store and store.embeddings):
            return False
        folder = self._store_folder(store) if store and store.files else self._text_folder
        return not storage.fetch(folder)

    @cached_property
    def text_space(self) -> TextSpace:
        def fit(folder: Path) -> None:
            encoder = self._card.text_encoder
            words = self._card.path(encoder.word_vectors)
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
