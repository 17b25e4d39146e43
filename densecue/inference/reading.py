"""From a video or a feature file to what a model takes, by the recipe in its bundle."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from densecue.config.card import SpeechSource, is_extractable
from densecue.data.extracted import Extraction
from densecue.data.features import FeatureSource, open_features, without_padding
from densecue.data.traits import misfits
from densecue.data.video_files import BadFileError, VideoFile
from densecue.errors import InputError
from densecue.inference.bundle import Bundle
from densecue.inference.checks import knows_speech, needs_speech, refusal
from densecue.inference.inputs import Input, StoredFeatures
from densecue.schema import Event

if TYPE_CHECKING:
    from densecue.video.extractor import Extractor

_SPEECH_CHECKS = frozenset({"late_speech", "speech_language"})


class Given(NamedTuple):
    """One video as a caller or a file gives it, not yet checked."""

    features: Any
    duration: float | None = None
    speech: Sequence[Event] | None = None
    """None if none was found, and empty for a video that is known to have none."""
    segments: Sequence[Sequence[float]] | None = None


def extraction_of(bundle: Bundle, speech: Sequence[SpeechSource] | None = None) -> Extraction:
    """The bundle's recipe. For features made by others, ours with the encoder that they name."""
    features = bundle.features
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


class Reader:
    def __init__(
        self, bundle: Bundle, device: torch.device, speech: Sequence[SpeechSource] | None = None
    ) -> None:
        self._bundle, self._device, self._speech = bundle, device, speech
        self._extractor = cache(self._new_extractor)
        self._open: FeatureSource | None = None

    def _new_extractor(self, allow: frozenset[str]) -> Extractor:
        from densecue.video.extractor import Extractor

        languages = self._bundle.features.get("speech_languages", ())
        return Extractor(extraction_of(self._bundle, self._speech), self._device, allow, languages)

    def forget(self) -> None:
        """Drop the open feature file, which may change before the next call."""
        self._open = None

    def read(
        self,
        item: Input | bytes,
        allow: frozenset[str] = frozenset(),
        speech: Sequence[Event] | None = None,
    ) -> Given:
        """`speech` replaces the video's own."""
        if isinstance(item, StoredFeatures):
            given = self._stored(item, allow)
            return given if speech is None else given._replace(speech=speech)
        source = item.path if isinstance(item, VideoFile) else item
        features, duration = self._extractor(frozenset()).features(source)
        if speech is None:
            # Nothing is wrong with speech that the model does not use.
            lenient = allow if needs_speech(self._bundle) else _SPEECH_CHECKS
            extractor = self._extractor(lenient & _SPEECH_CHECKS)
            lines, sources = extractor.speech(item, duration).lines, extractor.recipe.speech
            # Missing subtitles do not show that nobody speaks, as Whisper's silence does.
            speech = lines if lines or "whisper" in sources or self._speech == [] else None
        return Given(features, duration, speech)

    def _stored(self, item: StoredFeatures, allow: frozenset[str]) -> Given:
        # Kept open for the next video, since one file may hold thousands.
        if self._open is None or self._open.path != item.path:
            self._open = open_features(item.path)
        subject = f"{item.path}, video {item.id}"
        try:
            features = without_padding(
                self._open.read(item.key or item.id), item.duration, item.fps
            )
        except InputError as error:
            raise BadFileError(f"{subject}: {error}") from None
        frames, duration = len(features), item.duration
        is_checked = "frame_count" not in {*allow, *self._bundle.recipe.dataset.allow}
        if item.fps and not duration:
            duration = frames / item.fps
        elif item.fps and duration and is_checked and misfits(frames, duration, item.fps):
            cause = f"{subject}: {frames} frames at {item.fps:g} fps do not cover {duration:g} s"
            raise BadFileError(refusal("frame_count", cause))
        wanted = knows_speech(self._bundle) if self._speech is None else self._speech
        return Given(features, duration, item.speech if wanted else ())
