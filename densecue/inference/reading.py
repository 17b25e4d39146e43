"""From a video or a feature file to what a model takes, by the recipe in its bundle."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from densecue.config.card import SpeechSource, is_extractable
from densecue.data.extracted import Extraction
from densecue.data.features import FeatureSource, open_features
from densecue.data.speech_checks import warn_of_late_lines
from densecue.data.video_files import BadFileError, VideoFile
from densecue.errors import InputError
from densecue.inference.bundle import Bundle
from densecue.inference.inputs import Input, StoredFeatures
from densecue.schema import Event, Video

if TYPE_CHECKING:
    from densecue.video.extractor import Extractor


def extraction_of(bundle: Bundle, speech: Sequence[SpeechSource] | None = None) -> Extraction:
    """The bundle's recipe. For features made by others, ours with the encoder that they name."""
    features: Mapping[str, Any] = bundle.features
    values = dict(features.get("extraction", {}))
    if not values:
        if not is_extractable(features["encoder"]) or features["fps"] is None:
            raise InputError(
                "this model cannot caption video files: its features (encoder "
                f"{features['encoder']}, fps {features['fps']}) are none that densecue can "
                "extract. Give it feature files."
            )
        values = {name: features[name] for name in ("encoder", "fps", "normalized")}
    if speech is not None:
        values["speech"] = list(speech)
    elif not knows_speech(bundle):
        values["speech"] = []
    elif bundle.recipe.dataset.speech:
        # It was trained on ready transcripts, for which subtitles stand in.
        values.pop("speech", None)
    return Extraction.parse(values, f"the feature recipe of {bundle.folder}")


def knows_speech(bundle: Bundle) -> bool:
    return bool(bundle.features.get("trained_with_speech", bundle.recipe.dataset.speech))


def misses_speech(bundle: Bundle, video: Video) -> bool:
    """Whether the model learned to rely on speech, and the video has none."""
    return bundle.recipe.reads_speech and knows_speech(bundle) and not video.speech


class Reader:
    def __init__(
        self, bundle: Bundle, device: torch.device, speech: Sequence[SpeechSource] | None = None
    ) -> None:
        self._bundle, self._device, self._speech = bundle, device, speech
        self._open: FeatureSource | None = None

    @cached_property
    def _extractor(self) -> Extractor:
        from densecue.video.extractor import Extractor

        return Extractor(extraction_of(self._bundle, self._speech), self._device)

    def forget(self) -> None:
        """Drop the open feature file, which may change before the next call."""
        self._open = None

    def read(
        self, item: Input | bytes, with_speech: bool = True
    ) -> tuple[np.ndarray, float | None, tuple[Event, ...]]:
        """The features, the duration if it is known, and the speech."""
        if isinstance(item, StoredFeatures):
            features = self._stored(item)
            duration = item.duration or (len(features) / item.fps if item.fps else None)
            wanted = knows_speech(self._bundle) if self._speech is None else self._speech
            speech = item.speech if wanted else ()
            if duration:
                warn_of_late_lines(f"the speech of {item.id}", speech, duration)
            return features, duration, speech
        source = item.path if isinstance(item, VideoFile) else item
        features, duration = self._extractor.features(source)
        return features, duration, self._extractor.speech(item, duration)[0] if with_speech else ()

    def _stored(self, item: StoredFeatures) -> np.ndarray:
        # Kept open for the next video, since one file may hold thousands.
        if self._open is None or self._open.path != item.path:
            self._open = open_features(item.path)
        try:
            return self._open.read(item.key or item.id)
        except InputError as error:
            raise BadFileError(f"{item.path}, video {item.id}: {error}") from None
