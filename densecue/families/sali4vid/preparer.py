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

    def speech_read(self, video: Video) -> float:
        return min(1.0, self._settings.max_speech_tokens / (len(self._spoken(video)) + 1))

    def _spoken(self, video: Video) -> list[int]:
        vocabulary = self._assets.vocabulary
        return events_to_tokens(video.speech, video.duration, vocabulary, are_speech=True)

    def inputs(self, video: Video) -> dict[str, np.ndarray]:
        return expand(self._assets, self.stored_inputs(video))

    def stored_inputs(self, video: Video) -> dict[str, np.ndarray]:
        settings = self._settings
        sampled = video_frames(video.features, settings)
        frames = sampled
        if settings.centre_features:
            frames = unit_length((sampled - self._assets.mean_frame) / self._assets.scales)
        speech = self._cut(self._spoken(video), settings.max_speech_tokens, "transcripts")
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
        tokens = events_to_tokens(events, video.duration, self._assets.vocabulary)
        target = self._cut(tokens, settings.max_target_tokens, "targets")
        spans = [(event.start / video.duration, event.end / video.duration) for event in events]
        # The parser drops such an event, so the model cannot be right about it.
        self.tally["events that start and end in one time bin"] += sum(
            seconds_to_bin(start, 1, bins) == seconds_to_bin(end, 1, bins) for start, end in spans
        )
        # The first lost token's event is cut, and so is each later one, which has two time tokens.
        if lost := tokens[settings.max_target_tokens - 1 :]:
            times = sum(token >= self._assets.vocabulary.first_time for token in lost[1:])
            self.tally["events cut from the targets"] += times // 2 + 1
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

    def _cut(self, tokens: list[int], limit: int, kind: str) -> np.ndarray:
        if len(tokens) >= limit:
            self.tally[f"{kind} cut to {limit} tokens"] += 1
        return np.array([*tokens[: limit - 1], EOS], np.int64)
