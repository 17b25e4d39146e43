"""Sali4Vid's assets, and a video's arrays with its frame weights and segments (Eq. 1 to 8).

A span is (start, end) as shares of the duration. Frame i of T real frames lies at i / T.
"""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from densecue.errors import InputError
from densecue.families.corpus import TrainingCorpus, average_into
from densecue.families.interface import Curve, Panel, Preparer, Spans
from densecue.families.sali4vid.settings import Preparation, Retrieval, Saliency, Transformer
from densecue.families.sali4vid.vocabulary import (
    EOS,
    Vocabulary,
    as_sentence,
    choose_spelling,
    events_to_tokens,
    fit_word_tokenizer,
    gain_tokens,
    seconds_to_bin,
)
from densecue.files import read_json, write_json
from densecue.retrieval.store import CaptionStore, adaptive_threshold, scene_starts, unit_length
from densecue.schema import Event, Video

Span = tuple[float, float]

_PEAKS = {"centre": 0.5, "start": 0.25, "end": 0.75}
_RANDOM_PEAKS = (0.1, 0.9)
_T5_CONFIG = "t5_config.json"
_FEATURES = "features.json"
_CAPTIONS_SHOWN = 3
_WEIGHTS_NOTE = (
    "What training would multiply each frame by. They are made from the true events, so "
    "prediction never uses them."
)
_SEGMENTS_NOTE = (
    f"Where the video is cut for retrieval, with up to {_CAPTIONS_SHOWN} different captions that "
    "each segment retrieves, nearest first. ×N counts copies among those retrieved."
)


def _frames_in_events(spans: Sequence[Span], frames: int) -> np.ndarray:
    """Which frames lie in an event. One that falls between two frames takes the nearer."""
    positions = np.arange(frames) / frames
    inside = np.zeros(frames, bool)
    for start, end in spans:
        inside |= (start <= positions) & (positions <= end)
        inside[np.abs(positions - (start + end) / 2).argmin()] = True
    return inside


def saliency_weights(
    spans: Sequence[Span], frames: int, settings: Saliency, rng: np.random.Generator
) -> np.ndarray:
    if settings.shape == "binary":
        return _frames_in_events(spans, frames).astype(np.float32)
    weights = np.zeros(frames)
    for start, end in spans:
        peak = rng.uniform(*_RANDOM_PEAKS) if settings.skew == "random" else _PEAKS[settings.skew]
        # Time within the event is stretched, so that the point at `peak` reads as its middle.
        middle = (start + end) / 2
        knots = [0, start, start + peak * (end - start), end, 1]
        positions = np.interp(np.arange(frames) / frames, knots, [0, start, middle, end, 1])
        if settings.shape == "sigmoid":
            # This form of the two sigmoids cannot overflow, whatever α is.
            outside = settings.alpha * np.array([start - positions, positions - end])
            curve = np.exp(-np.logaddexp(0, outside)).prod(axis=0)
        else:
            deviation = settings.gaussian_width * (end - start)
            curve = np.exp(-0.5 * ((positions - middle) / deviation) ** 2)
        weights = np.maximum(weights, curve)
    return weights.astype(np.float32)


def segment_starts(frames: np.ndarray, settings: Retrieval) -> list[int]:
    """The first frame of each segment. `frames` has no padding."""
    if settings.segmentation == "windows" or len(frames) == 1:
        return list(range(0, len(frames), settings.window))
    is_adaptive = settings.segmentation == "adaptive"
    threshold = adaptive_threshold(frames, settings.beta) if is_adaptive else settings.threshold
    return scene_starts(frames, threshold, settings.running_mean)


def segment_queries(frames: np.ndarray, settings: Retrieval) -> np.ndarray:
    """One vector for each segment, to search the caption store with."""
    edges = pairwise([*segment_starts(frames, settings), len(frames)])
    frames = np.asarray(frames, np.float32)
    return np.array([_pooled(frames[start:end], settings.pooling) for start, end in edges])


def _pooled(segment: np.ndarray, pooling: str) -> np.ndarray:
    if pooling == "max":
        return np.asarray(segment.max(axis=0))
    mean = np.asarray(np.add.reduce(segment) / len(segment))
    return mean if pooling == "mean" else segment[(unit_length(segment) @ mean).argmax()]


@dataclass(frozen=True)
class Assets:
    folder: Path

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.load(self.folder)

    @cached_property
    def t5_config(self) -> dict[str, Any]:
        return dict(read_json(self.folder / _T5_CONFIG))

    @cached_property
    def mean_frame(self) -> np.ndarray:
        return np.array(read_json(self.folder / _FEATURES)["mean"], np.float32)

    @cached_property
    def scales(self) -> np.ndarray:
        return np.array(read_json(self.folder / _FEATURES).get("scales", 1), np.float32)

    @property
    def feature_width(self) -> int:
        return len(self.mean_frame)

    @cached_property
    def store(self) -> CaptionStore:
        return CaptionStore.load(self.folder)

    def expand(self, stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """With the retrieved captions' mean embeddings in place of their rows in the store."""
        example = dict(stored)
        if "retrieved_rows" in example:
            example["retrieved"] = self.store.mean_embeddings(example.pop("retrieved_rows"))
        return example


def fit_assets(settings: Preparation, corpus: TrainingCorpus, folder: Path) -> None:
    text = settings.text
    captions = [caption for video in corpus.captions.values() for caption in video]
    spelling = choose_spelling(captions)
    sentences = [*captions] if spelling == "written" else [*map(as_sentence, captions)]
    total = np.zeros(corpus.feature_width)
    for video, _ in corpus.examples():
        total += video.features.mean(axis=0, dtype=np.float64)
        sentences += [as_sentence(line.sentence) for line in video.speech]
    own, config = (None, _scratch_config(text.scratch)) if text.t5 is None else _read_t5(text.t5)
    tokenizer = fit_word_tokenizer(sentences) if own is None else gain_tokens(own, sentences)
    used = sentences if text.vocabulary == "training" else None
    vocabulary = Vocabulary.of(tokenizer, text.time_bins, used)
    first_gained = (tokenizer if own is None else own).get_vocab_size()
    gained = sum(source >= first_gained for source in vocabulary.kept)
    replace(vocabulary, gained=gained, spelling=spelling).save(folder)
    write_json(folder / _T5_CONFIG, config)

    mean, scales = total / corpus.videos, corpus.moments.scales()
    write_json(folder / _FEATURES, {"mean": mean.tolist(), "scales": scales.tolist()})
    if settings.retrieval.enabled:
        corpus.store(settings.retrieval.store).save(folder)


def assets_without_data(settings: Preparation, width: int, folder: Path) -> None:
    text = settings.text
    if text.t5 is None or text.vocabulary != "full" or settings.retrieval.enabled:
        raise InputError(
            "without training data there is no vocabulary to fit and no caption to retrieve. Name "
            "prepare.text.t5, with prepare.text.vocabulary=full and prepare.retrieval.enabled=false"
        )
    tokenizer, config = _read_t5(text.t5)
    Vocabulary.of(tokenizer, text.time_bins, None).save(folder)
    write_json(folder / _T5_CONFIG, config)
    write_json(folder / _FEATURES, {"mean": [0.0] * width})


def require_same_t5(settings: Preparation, earlier: Assets) -> None:
    text = settings.text
    config = _scratch_config(text.scratch) if text.t5 is None else _read_t5(text.t5)[1]
    for name in _scratch_config(text.scratch):
        if config.get(name) != earlier.t5_config.get(name):
            raise InputError(
                f"prepare.text gives a T5 whose {name} is {config.get(name)}, but that of "
                f"init_from is {earlier.t5_config.get(name)}. Use that model's prepare.text.t5."
            )


def _scratch_config(size: Transformer) -> dict[str, Any]:
    return {
        "d_model": size.width,
        "d_kv": size.width // size.heads,
        "d_ff": size.mlp_width,
        "num_layers": size.layers,
        "num_heads": size.heads,
    }


def _read_t5(name: str) -> tuple[Tokenizer, dict[str, Any]]:
    from transformers import AutoConfig, AutoTokenizer

    try:
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        if config.model_type != "t5":
            raise ValueError(f"it is a {config.model_type} model, not a T5")
        tokenizer: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # Network, hub and file errors share no base class.
        raise InputError(f"cannot load prepare.text.t5={name}: {error}") from None
    # From a folder with no tokenizer files, transformers makes one of special tokens alone.
    if len(tokenizer) < config.vocab_size // 2 or len(tokenizer) > config.vocab_size:
        raise InputError(
            f"prepare.text.t5={name} has embeddings for {config.vocab_size} tokens, but a "
            f"tokenizer of {len(tokenizer)}. It needs its own tokenizer.json or spiece.model."
        )
    return Tokenizer.from_str(tokenizer.backend_tokenizer.to_str()), config.to_diff_dict()


class Sali4VidPreparer(Preparer):
    def __init__(self, settings: Preparation, assets: Assets) -> None:
        super().__init__()
        self._settings, self._assets = settings, assets

    def caption_store(self) -> CaptionStore | None:
        return self._assets.store if self._settings.retrieval.enabled else None

    def speech_read(self, video: Video) -> float:
        return min(1.0, self._settings.max_speech_tokens / (len(self._spoken(video)) + 1))

    def inputs(self, video: Video) -> dict[str, np.ndarray]:
        return self._assets.expand(self.stored_inputs(video))

    def stored_inputs(self, video: Video) -> dict[str, np.ndarray]:
        settings = self._settings
        frames = sampled = self._sampled(video.features)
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
        if settings.retrieval.enabled:
            rows = self._retrieved_rows(video, sampled)
            example |= {"retrieved_rows": rows, "segment_count": np.array(len(rows))}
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
            "in_event": _frames_in_events(spans, frames),
        }
        if settings.saliency.enabled:
            rng = np.random.default_rng([settings.saliency.seed, zlib.crc32(video.id.encode())])
            example["saliency"] = saliency_weights(spans, frames, settings.saliency, rng)
        return example

    def explain(self, video: Video, events: Sequence[Event]) -> list[Panel]:
        """The frame weights, and the segments with what they retrieve, for a report."""
        settings = self._settings
        panels: list[Panel] = []
        if settings.saliency.enabled and events:
            weights = self.targets(video, events)["saliency"]
            panels.append(Curve("Saliency weights", _WEIGHTS_NOTE, weights.tolist()))
        if settings.retrieval.enabled:
            frames = self._sampled(video.features)
            starts = [*segment_starts(frames, settings.retrieval), len(frames)]
            spans = pairwise(video.duration * start / len(frames) for start in starts)
            found = self._retrieved_rows(video, frames)
            segments = [
                Event(start, end, _listing([self._assets.store.captions[row] for row in rows]))
                for (start, end), rows in zip(spans, found, strict=True)
            ]
            panels.append(Spans("Segments", _SEGMENTS_NOTE, segments))
        return panels

    def _sampled(self, features: np.ndarray) -> np.ndarray:
        """At most `prepare.frames` frames."""
        count = min(len(features), self._settings.frames)
        if self._settings.pooling == "mean" and count < len(features):
            return average_into(features, count)
        return features[np.arange(count) * len(features) // count].astype(np.float32)

    def _retrieved_rows(self, video: Video, frames: np.ndarray) -> np.ndarray:
        """For each segment, the rows of its nearest captions in the store."""
        retrieval = self._settings.retrieval
        own = video.id if retrieval.store.exclude_own_captions else None
        queries = segment_queries(frames, retrieval)
        return self._assets.store.search(queries, retrieval.k, own).astype(np.int32)

    def _spoken(self, video: Video) -> list[int]:
        vocabulary = self._assets.vocabulary
        return events_to_tokens(video.speech, video.duration, vocabulary, are_speech=True)

    def _cut(self, tokens: list[int], limit: int, kind: str) -> np.ndarray:
        if len(tokens) >= limit:
            self.tally[f"{kind} cut to {limit} tokens"] += 1
        return np.array([*tokens[: limit - 1], EOS], np.int64)


def _listing(captions: list[str]) -> str:
    nearest = list(Counter(captions).items())[:_CAPTIONS_SHOWN]
    return " | ".join(text if copies == 1 else f"{text} ×{copies}" for text, copies in nearest)
