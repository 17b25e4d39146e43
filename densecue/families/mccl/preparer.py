"""MCCL's arrays for one video."""

from collections.abc import Sequence

import numpy as np

from densecue.errors import InputError
from densecue.families.interface import Preparer
from densecue.families.mccl.assets import Assets
from densecue.families.mccl.frames import retrieve, video_frames
from densecue.families.mccl.settings import Preparation
from densecue.families.mccl.words import UNKNOWN
from densecue.retrieval.store import CaptionStore
from densecue.schema import Event, Video


class McclPreparer(Preparer):
    def __init__(self, settings: Preparation, assets: Assets) -> None:
        super().__init__()
        self._settings, self._assets = settings, assets

    def caption_store(self) -> CaptionStore | None:
        return self._assets.store if self._settings.retrieval.enabled else None

    def inputs(self, video: Video) -> dict[str, np.ndarray]:
        frames = video_frames(video.features, self._settings)
        example = {
            "frames": self._assets.standardise("frames", frames),
            "duration": np.array(video.duration, np.float64),
        }
        if self._settings.retrieval.enabled:
            retrieved = retrieve(frames, video.id, self._assets.store, self._settings.retrieval)
            example["retrieved"] = self._assets.standardise("retrieved", retrieved)
        if self._settings.true_segments:
            if video.segments is None:
                raise InputError("this model describes given segments, so it needs `segments`")
            example["segment_seconds"] = np.array(video.segments, np.float64).reshape(-1, 2)
            example["segment_count"] = np.array(len(video.segments), np.int64)
        return example

    def targets(self, video: Video, events: Sequence[Event]) -> dict[str, np.ndarray]:
        start, end = np.array([(event.start, event.end) for event in events]).T / video.duration
        sentences, vocabulary = [event.sentence for event in events], self._assets.vocabulary
        example: dict[str, np.ndarray] = {
            "event_count": np.array(len(events), np.int64),
            "spans": np.stack([(start + end) / 2, end - start], axis=1).astype(np.float32),
            **self._caption_arrays([*map(vocabulary.encode, sentences)]),
        }
        if self._settings.concepts.enabled:
            present = {word for text in sentences for word in vocabulary.split_words(text)}
            example["concepts"] = np.array([word in present for word in self._assets.concepts])
        if self._settings.embed_captions:
            example["caption_embeddings"] = self._assets.text_space.embed(sentences)
        if not self._settings.true_segments:
            beyond = max(0, len(events) - self._settings.queries)
            self.tally["events unmatched for lack of model.queries"] += beyond
            capped = len(events) > self._settings.max_events
            self.tally["videos whose event count is capped at model.max_events"] += capped
        return example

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
