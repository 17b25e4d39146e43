"""From a bundle and a video, a feature file or an array to events."""

from __future__ import annotations

import copy
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, islice, tee
from os import PathLike
from typing import Any

import torch

from densecue.config.settings import flatten
from densecue.data import input_checks as checks
from densecue.devices import choose_device, predicting, prediction_dtype
from densecue.errors import Allow, InputError, raise_problems, refuse
from densecue.families import get_family
from densecue.families.consensus import Prior
from densecue.families.network import collate
from densecue.files import user_path
from densecue.inference import inputs
from densecue.inference.bundle import Bundle
from densecue.inference.confidence import Familiarity
from densecue.inference.decoder import decode, finished
from densecue.inference.inputs import needs_speech
from densecue.inference.reader import Allowed, Given, Reader, checked_video
from densecue.inference.windows import IMPORTED_SECONDS, Window, WindowSize, join
from densecue.inference.windows import windows as cut_into_windows
from densecue.schema import Event, Video

logger = logging.getLogger(__name__)

Notes = list[str]
_MUCH_OF_A_VIDEO = 0.25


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
        video = self.scaled(checked_video(given, self.bundle))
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
