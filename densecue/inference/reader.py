"""Read a video, a feature file or an array as a model's training videos were read."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from functools import cached_property, lru_cache
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from densecue.config.card import SpeechSource, is_extractable
from densecue.data import input_checks as checks
from densecue.data.extracted import Extraction
from densecue.data.features import (
    blank_features,
    checked_features,
    open_features,
    require_width,
    without_padding,
)
from densecue.data.video_files import BadFileError, VideoFile
from densecue.errors import InputError, how_to_allow
from densecue.formats.text import MAX_VIDEO_SECONDS
from densecue.inference.bundle import Bundle
from densecue.inference.inputs import (
    Input,
    StoredFeatures,
    known_speech,
    knows_speech,
    needs_speech,
)
from densecue.schema import Event, Video

if TYPE_CHECKING:
    from densecue.video.extractor import Extractor

Allowed = Collection[str]
"""The names of the checks that may not refuse, once they are known to be valid."""
_SPEECH_CHECKS = ("late_speech", "speech_language")


class Given(NamedTuple):
    """One video as a caller or a file gives it, not yet checked."""

    features: Any
    duration: float | None = None
    speech: Sequence[Event] | None = None
    """None if none was found, and empty for a video that is known to have none."""
    segments: Sequence[Sequence[float]] | None = None
    source: Path | bytes | None = None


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
    """Reads videos and feature files for a model. `speech` replaces the sources of its recipe."""

    def __init__(
        self, bundle: Bundle, device: torch.device, speech: Sequence[SpeechSource] | None = None
    ) -> None:
        self._bundle, self._device, self._speech = bundle, device, speech
        self.open_file = lru_cache(maxsize=1)(open_features)
        """The last file stays open for the next video, since one may hold thousands."""

    @cached_property
    def _extractor(self) -> Extractor:
        from densecue.video.extractor import Extractor

        return Extractor(extraction_of(self._bundle, self._speech), self._device)

    def read(
        self, item: Input | bytes, allow: Allowed = (), speech: Sequence[Event] | None = None
    ) -> Given:
        """`speech` replaces the video's own."""
        if isinstance(item, StoredFeatures):
            given = self._stored(item, allow)
            return given if speech is None else given._replace(speech=speech)
        extractor, languages = self._extractor, self._bundle.features.get("speech_languages", ())
        source = item.path if isinstance(item, VideoFile) else item
        features, duration = extractor.features(source)
        if speech is None:
            # Nothing is wrong with speech that the model does not use.
            allow = allow if needs_speech(self._bundle) else _SPEECH_CHECKS
            lines = extractor.speech(item, duration, allow, languages).speech
            speech = () if self._speech == [] else known_speech(lines, extractor.recipe)
        return Given(features, duration, speech, source=source)

    def _stored(self, item: StoredFeatures, allow: Allowed) -> Given:
        subject, duration, fps = f"{item.path}, video {item.id}", item.duration, item.fps
        try:
            features = without_padding(self.open_file(item.path).read(item.key), duration, fps)
        except InputError as error:
            raise BadFileError(f"{subject}: {error}") from None
        is_checked = "frame_count" not in {*allow, *self._bundle.recipe.dataset.allow}
        if fps and not duration:
            duration = len(features) / fps
        elif fps and duration and is_checked and checks.misfits(len(features), duration, fps):
            cause = f"{subject}: {len(features)} frames at {fps:g} fps do not cover {duration:g} s"
            raise BadFileError(f"{cause}. {how_to_allow('frame_count')}")
        wanted = knows_speech(self._bundle) if self._speech is None else self._speech
        return Given(features, duration, item.speech if wanted else ())


def checked_video(given: Given, bundle: Bundle) -> Video:
    """Refuses what the model cannot take at all, which no `allow` can let through."""
    features, duration, speech, segments, source = given
    speech = () if speech is None else tuple(speech)
    if not bundle.recipe.dataset.has_features:
        features = blank_features()
    if isinstance(features, torch.Tensor):
        features = features.detach().float().cpu()
    features = checked_features(features)
    require_width(features, bundle.features["width"], "the model's are")
    if duration is not None and not (_are_times(duration) and duration > 0):
        raise InputError(f"the duration is {duration!r}, not a positive number of seconds")
    fps = bundle.features["fps"]
    features = without_padding(features, duration, fps)
    if duration is None:
        if fps is None:
            raise InputError(
                "this model records no frame rate, so give the duration: --duration, --fps, a "
                "card whose annotations have it, or `duration` in Python or a request"
            )
        duration = len(features) / fps
    if duration > MAX_VIDEO_SECONDS:
        limit = MAX_VIDEO_SECONDS
        raise InputError(f"the duration is {duration:g} s, over the limit of {limit}")
    for line in speech:
        is_event = isinstance(line, Event) and isinstance(line.sentence, str)
        if not (is_event and _are_times(line.start, line.end)):
            raise InputError(f"the speech holds {line!r}, not an Event with finite times")
    spans = None if segments is None else _spans(segments, bundle)
    return Video("", float(duration), features, speech, spans, source)


def _spans(segments: Sequence[Sequence[float]], bundle: Bundle) -> tuple[tuple[float, float], ...]:
    if not bundle.recipe.needs_segments:
        raise InputError("this model finds its own segments, so it takes none")
    for span in segments:
        if not hasattr(span, "__len__") or len(span) != 2 or not _are_times(*span):
            raise InputError(f"the segment {span!r} is not (start, end) in seconds")
    return tuple((float(start), float(end)) for start, end in segments)


def _are_times(*values: Any) -> bool:
    return all(isinstance(value, Real) and math.isfinite(value) for value in values)
