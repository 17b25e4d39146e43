"""A video as Sali4Vid's arrays. Each sequence comes unpadded, with its length."""

import zlib
from collections.abc import Sequence

import numpy as np

from densecue.families.interface import Preparer
from densecue.families.pooling import average_into
from densecue.families.sali4vid.assets import Assets
from densecue.families.sali4vid.saliency import frames_in_events, saliency_weights
from densecue.families.sali4vid.segmentation import segment_queries
from densecue.families.sali4vid.sequence import events_to_tokens, seconds_to_bin
from densecue.families.sali4vid.settings import Preparation
from densecue.families.sali4vid.vocabulary import EOS
from densecue.retrieval.store import CaptionStore, unit_length
from densecue.schema import Event, Video


def sample_frames(features: np.ndarray, limit: int) -> np.ndarray:
    if len(features) <= limit:
        return features
    return features[np.arange(limit) * len(features) // limit]


def video_frames(features: np.ndarray, settings: Preparation) -> np.ndarray:
    if settings.pooling == "mean" and len(features) > settings.frames:
        return average_into(features, settings.frames)
    return sample_frames(features, settings.frames).astype(np.float32)


def expand(assets: Assets, stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """With the retrieved captions' mean embeddings in place of their rows in the store."""
    example = dict(stored)
    if "retrieved_rows" in example:
        example["retrieved"] = assets.store.mean_embeddings(example.pop("retrieved_rows"))
    return example


class Sali4VidPreparer(Preparer):
    def __init__(self, settings: Preparation, assets: Assets) -> None:
        super().__init__()
        self._settings, self._assets = settings, assets

    def caption_store(self) -> CaptionStore | None:
        return self._assets.store if self._settings.retrieval.enabled else None

    def inputs(self, video: Video) -> dict[str, np.ndarray]:
        return expand(self._assets, self.stored_inputs(video))

    def stored_inputs(self, video: Video) -> dict[str, np.ndarray]:
        settings = self._settings
        sampled = video_frames(video.features, settings)
        frames = sampled
        if settings.centre_features:
            frames = unit_length(sampled - self._assets.mean_frame)
        speech = self._tokens(video.speech, video, settings.max_speech_tokens, "transcripts")
        example: dict[str, np.ndarray] = {
            "duration": np.array(video.duration, np.float64),
            "frames": frames,
            "frame_count": np.array(len(frames)),
            "speech": speech,
            "speech_length": np.array(len(speech)),
        }
        retrieval = settings.retrieval
        if retrieval.enabled:
            queries = segment_queries(sampled, retrieval)
            exclude = video.id if retrieval.store.exclude_own_captions else None
            rows = self._assets.store.search(queries, retrieval.k, exclude)
            example["retrieved_rows"] = rows.astype(np.int32)
            example["segment_count"] = np.array(len(queries))
        return example

    def targets(self, video: Video, events: Sequence[Event]) -> dict[str, np.ndarray]:
        settings, bins = self._settings, self._settings.text.time_bins
        target = self._tokens(events, video, settings.max_target_tokens, "targets")
        spans = [(event.start / video.duration, event.end / video.duration) for event in events]
        # The parser drops such an event, so the model cannot be right about it.
        self.tally["events that start and end in one time bin"] += sum(
            seconds_to_bin(start, 1, bins) == seconds_to_bin(end, 1, bins) for start, end in spans
        )
        if len(target) == settings.max_target_tokens:
            begun = int((target >= self._assets.vocabulary.first_time).sum()) // 2
            self.tally["events cut from the targets"] += len(events) - begun
        frames = min(len(video.features), settings.frames)
        example = {
            "target": target,
            "target_length": np.array(len(target)),
            "in_event": frames_in_events(spans, frames),
        }
        if settings.saliency.enabled:
            rng = np.random.default_rng([settings.saliency.seed, zlib.crc32(video.id.encode())])
            example["saliency"] = saliency_weights(spans, frames, settings.saliency, rng)
        return example

    def _tokens(self, events: Sequence[Event], video: Video, limit: int, kind: str) -> np.ndarray:
        tokens = events_to_tokens(events, video.duration, self._assets.vocabulary)
        if len(tokens) >= limit:
            self.tally[f"{kind} cut to {limit} tokens"] += 1
        return np.array([*tokens[: limit - 1], EOS], np.int64)
