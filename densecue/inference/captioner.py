"""From a bundle and a video, a feature file or an array to events."""

from __future__ import annotations

import copy
import logging
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import groupby, islice, tee
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from densecue.config.card import SpeechSource, is_extractable
from densecue.config.settings import flatten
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
from densecue.devices import predicting, prediction_dtype
from densecue.errors import Allow, InputError, how_to_allow, raise_problems, refuse
from densecue.families import get_family
from densecue.families.consensus import Prior
from densecue.families.network import collate
from densecue.files import user_path
from densecue.formats.text import MAX_VIDEO_SECONDS
from densecue.inference import inputs
from densecue.inference.bundle import Bundle
from densecue.inference.confidence import Familiarity
from densecue.inference.decoder import decode, finished
from densecue.inference.inputs import Input, StoredFeatures, knows_speech, needs_speech
from densecue.inference.windows import IMPORTED_SECONDS, Window, WindowSize, join
from densecue.inference.windows import windows as cut_into_windows
from densecue.schema import Event, Video

if TYPE_CHECKING:
    from densecue.video.extractor import Extractor

logger = logging.getLogger(__name__)

Allowed = Collection[str]
"""The names of the checks that may not refuse, once they are known to be valid."""
Notes = list[str]
_MUCH_OF_A_VIDEO = 0.25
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
            speech = () if self._speech == [] else inputs.known_speech(lines, extractor.recipe)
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


def choose_device(name: str | None) -> torch.device:
    """The named device; by default a GPU if there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"cannot use the device {name}: {str(error).splitlines()[0]}") from None
    return device


class Captioner:
    """A trained model, from `densecue.load`. `caption` and `caption_many` are public."""

    def __init__(
        self, bundle: Bundle, device: str | None = None, precision: str | None = None
    ) -> None:
        family = get_family(bundle.recipe.family)
        self.bundle = bundle
        self.device = choose_device(device)
        self.dtype = prediction_dtype(precision or bundle.recipe.validation.precision, self.device)
        self.preparer = family.preparer(bundle.recipe.preparation(), bundle.assets)
        if self.device.type == "cuda" and (store := self.preparer.caption_store()) is not None:
            index = self.device.index
            store.gpu = torch.cuda.current_device() if index is None else index
        self.network = family.network(bundle.recipe, bundle.assets, pretrained=False)
        self.network.load_weights(bundle.weights(), str(bundle.folder))
        self.network.to(self.device).eval()
        self._prior = Prior(**bundle.training["prior"]) if "prior" in bundle.training else None
        self._familiarity = Familiarity.load(bundle.folder)
        self.reader = Reader(bundle, self.device)
        assumed = {"long_duration": IMPORTED_SECONDS} if "imported_from" in bundle.training else {}
        self._window_size = WindowSize.of(assumed | bundle.features)
        self._has_stated_assumption = False

    def with_decoding(self, changes: Mapping[str, Any]) -> Captioner:
        """The same model under other decoding settings."""
        bundle = self.bundle.with_decoding(changes)
        # A family's own search is set when its network is built.
        is_same_network = all(name.startswith("decoding.") for name in flatten(changes))
        other = copy.copy(self) if is_same_network else Captioner(bundle, str(self.device))
        other.bundle, other.reader, other.dtype = bundle, self.reader, self.dtype
        return other

    def caption(
        self,
        features: Any,
        duration: float | None = None,
        *,
        speech: Sequence[Event] | None = None,
        segments: Sequence[tuple[float, float]] | None = None,
        windows: bool = True,
        allow: Allow = (),
    ) -> list[Event]:
        """The events of one video: a file's path, its bytes, or an array (frames, width).

        A video is read by the recipe of the training ones. `duration` is in seconds, and follows
        from the video or the frame rate if left out. `speech` replaces the video's own, and `[]`
        says that it has none. `segments` is for models that were trained to describe given spans.
        With `windows=False`, a video far longer than the training ones is seen whole. A model that
        was trained on speech alone takes None for `features`. A video that does not suit the model
        is refused, unless `allow` names the check.
        """
        allow = inputs.allowed(allow)
        given = self._read(Given(features, duration, speech, segments), allow)
        events, notes = self.describe(given, windows, allow)
        for note in notes:
            logger.warning("Warning: %s", note)
        return events

    def caption_many(
        self,
        videos: Iterable[Any],
        durations: Iterable[float | None] | None = None,
        *,
        speech: Iterable[Sequence[Event] | None] | None = None,
        segments: Iterable[Sequence[tuple[float, float]]] | None = None,
        windows: bool = True,
        allow: Allow = (),
    ) -> list[list[Event]]:
        """As `caption` for each video, in batches. The next three have an item for each video."""
        if isinstance(videos, str | bytes | PathLike | Mapping):
            raise InputError("caption_many takes a list of videos. For one, use caption.")
        columns = {"durations": durations, "speech": speech, "segments": segments}
        items = {name: iter(values) for name, values in columns.items() if values is not None}
        absent, lenient, notes = object(), inputs.allowed(allow), Counter[str]()

        def checked() -> Iterator[Video]:
            for number, features in enumerate(videos):
                own: Any = {name: next(values, absent) for name, values in items.items()}
                if short := [name for name, value in own.items() if value is absent]:
                    raise InputError(f"{short[0]} has fewer items than there are videos")
                try:
                    given = self._read(Given(features, *map(own.get, columns)), lenient)
                    video, found = self._checked(given, windows, lenient)
                except InputError as error:
                    raise InputError(f"video {number}: {error}") from None
                notes.update(found)
                yield video
            if long := [name for name, rest in items.items() if next(rest, absent) is not absent]:
                raise InputError(f"{long[0]} has more items than there are videos")

        ready, again = tee(checked())
        results = []
        for (_, events), video in zip(self.events(ready, windows), again, strict=True):
            results.append(events)
            notes.update(self._remarks(video, events, windows))
        for note, count in notes.items():
            logger.warning("Warning: for %d of %d videos, %s", count, len(results), note)
        return results

    def _read(self, given: Given, allow: Allowed) -> Given:
        """With a path or a file's content replaced by what it holds."""
        source = given.features
        if isinstance(source, str | PathLike):
            finder = inputs.Finder(self.bundle.features, allow=allow)
            found = finder.find([user_path(source)])
            raise_problems("input", finder.problems)
            if len(found) != 1:
                raise InputError(f"{source} holds {len(found)} videos. Give one at a time.")
            self.reader.open_file.cache_clear()  # The file may have changed since the last call.
            source = found[0]
        elif not isinstance(source, bytes):
            if source is not None and not self._has_stated_assumption:
                self._has_stated_assumption = True
                note = inputs.assumption(self.bundle.features, (), given.duration is None)
                logger.warning("For an array, %s", note)
            return given
        read = self.reader.read(source, allow, given.speech)
        duration = read.duration if given.duration is None else given.duration
        return read._replace(duration=duration, segments=given.segments)

    def describe(self, given: Given, windows: bool, allow: Allowed) -> tuple[list[Event], Notes]:
        """The events of a video of any length, and notes for whoever reads them."""
        video, notes = self._checked(given, windows, allow)
        ((_, events),) = self.events([video], windows)
        return events, notes + self._remarks(video, events, windows)

    def _checked(self, given: Given, windows: bool, allow: Allowed) -> tuple[Video, Notes]:
        """The video as the model takes it, and the mismatches that are allowed."""
        video = self._video(given)
        if needs_speech(self.bundle):
            lines = checks.checked_speech("the speech", video.speech, video.duration, allow)
            video = replace(video, speech=lines)
        found = self.mismatches(video, windows)
        for check, cause in found.items():
            is_known_to_be_silent = check == "no_speech" and given.speech is not None
            if not is_known_to_be_silent:
                refuse(check, allow, f"{cause}.")
        return video, list(found.values())

    def mismatches(self, video: Video, windows: bool) -> dict[str, str]:
        """How the video is unlike the training ones, by the name of the check."""
        trained, card = self.bundle.features, self.bundle.recipe.dataset
        found = checks.frame_mismatches(video.features, trained)
        if not card.has_features or "zero_features" in card.allow:
            found.pop("zero_features", None)
        if needs_speech(self.bundle):
            is_cut = self._cuts(video, windows)
            parts = [window.video for window in self._windows(video)] if is_cut else [video]
            shares = {part: self.preparer.speech_read(part) for part in parts}
            found |= checks.speech_mismatches(video, shares, trained)
        return found

    def _remarks(self, video: Video, events: Sequence[Event], windows: bool) -> Notes:
        if self._familiarity and self._familiarity.unfamiliar_share(video) > _MUCH_OF_A_VIDEO:
            return [
                "much of the video is unlike all that the model trained on. Such spans get no "
                "event, or with decoding.drop_unfamiliar=false one of confidence 0."
            ]
        # Joining windows makes one event of a sentence that each of them repeats.
        is_long = any(event.end - event.start > video.duration / 2 for event in events)
        is_repeated = len(events) > 1 or (is_long and self._cuts(video, windows))
        if is_repeated and len({event.sentence for event in events}) == 1:
            return [
                f"the output is one sentence repeated ({events[0].sentence!r}). The model may "
                "be undertrained, or the video unlike those that it was trained on."
            ]
        return []

    def events(
        self, videos: Iterable[Video], windows: bool = True
    ) -> Iterator[tuple[str, list[Event]]]:
        """Each video's events as users get them. Captioning and evaluating both come here."""
        for is_cut, group in groupby(videos, lambda video: self._cuts(video, windows)):
            if not is_cut:
                yield from self.predict(group)
                continue
            for video in group:
                parts, again = tee(self._windows(video))
                found = (events for _, events in self.predict(part.video for part in again))
                joined = join(zip(parts, found, strict=True), video.duration)
                yield video.id, finished(joined, self.bundle.recipe.decoding)

    def _windows(self, video: Video) -> Iterator[Window]:
        return cut_into_windows(video, self._window_size.seconds, self._window_size.frames)

    def _cuts(self, video: Video, windows: bool) -> bool:
        """Whether it is seen in windows. Given segments never are."""
        is_long = self._window_size.cuts(video.duration, len(video.features))
        return windows and is_long and video.segments is None

    def scaled(self, video: Video) -> Video:
        """With frames of unit length, if the model was trained on such."""
        if self.bundle.features["normalized"] and not checks.has_unit_length(video.features):
            return replace(video, features=checks.to_unit_length(video.features))
        return video

    def _video(self, given: Given) -> Video:
        features, duration, speech, segments, source = given
        speech = () if speech is None else tuple(speech)
        if not self.bundle.recipe.dataset.has_features:
            features = blank_features()
        if isinstance(features, torch.Tensor):
            features = features.detach().float().cpu()
        features = checked_features(features)
        require_width(features, self.bundle.features["width"], "the model's are")
        if duration is not None and not (_are_times(duration) and duration > 0):
            raise InputError(f"the duration is {duration!r}, not a positive number of seconds")
        fps = self.bundle.features["fps"]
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
        spans = None if segments is None else self._spans(segments)
        return self.scaled(Video("", float(duration), features, speech, spans, source))

    def _spans(self, segments: Sequence[Sequence[float]]) -> tuple[tuple[float, float], ...]:
        if not self.bundle.recipe.needs_segments:
            raise InputError("this model finds its own segments, so it takes none")
        for span in segments:
            if not hasattr(span, "__len__") or len(span) != 2 or not _are_times(*span):
                raise InputError(f"the segment {span!r} is not (start, end) in seconds")
        return tuple((float(start), float(end)) for start, end in segments)

    def predict(self, videos: Iterable[Video]) -> Iterator[tuple[str, list[Event]]]:
        """Each video seen whole, in batches."""
        videos, size = iter(videos), self.bundle.recipe.validation.batch_size_on(self.device.type)
        settings = self.bundle.recipe.decoding
        while group := list(islice(videos, size)):
            batch = collate([self.preparer.inputs(video) for video in group], self.device)
            with predicting(self.device, self.dtype):
                found = decode(self.network, batch, settings, self._prior)
            for video, events in zip(group, found, strict=True):
                if self._familiarity:
                    events = self._familiarity.judged(video, events, settings)
                yield video.id, events


def _are_times(*values: Any) -> bool:
    return all(isinstance(value, Real) and math.isfinite(value) for value in values)
