"""From a bundle to events."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice, tee
from numbers import Real
from os import PathLike
from typing import Any

import torch

from densecue.data.features import blank_features, checked_features
from densecue.data.sources import has_unit_length
from densecue.decoding.prior import Prior
from densecue.errors import InputError, raise_problems
from densecue.families import get_family
from densecue.families.network import collate
from densecue.families.precision import predicting, prediction_dtype
from densecue.files import user_path
from densecue.formats.limits import MAX_VIDEO_SECONDS
from densecue.inference.bundle import Bundle
from densecue.inference.decoder import decode
from densecue.inference.inputs import Finder, assumption
from densecue.inference.reading import Reader, misses_speech
from densecue.inference.windows import WindowSize, join
from densecue.inference.windows import windows as cut_into_windows
from densecue.schema import Event, Video

logger = logging.getLogger(__name__)

NO_SPEECH = "the model was trained with speech and gets none, so its captions may be much worse"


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
        self._reader = Reader(bundle, self.device)
        self._window_size = WindowSize.of(bundle.features)
        self._has_stated_assumption = False

    def caption(
        self,
        features: Any,
        duration: float | None = None,
        *,
        speech: Sequence[Event] | None = None,
        segments: Sequence[tuple[float, float]] | None = None,
        windows: bool = True,
    ) -> list[Event]:
        """The events of one video: a file's path, its bytes, or an array (frames, width).

        A video is read by the recipe of the training ones. `duration` is in seconds, and follows
        from the video or the frame rate if left out. `speech` replaces the video's own.
        `segments` is for models that were trained to describe given spans. With `windows=False`,
        a video far longer than the training ones is seen whole. A model that was trained on speech
        alone takes None for `features`.
        """
        events, warnings = self.describe(self._given(features, duration, speech, segments), windows)
        for warning in warnings:
            logger.warning("Warning: %s", warning)
        return events

    def caption_many(
        self,
        videos: Iterable[Any],
        durations: Iterable[float | None] | None = None,
        *,
        speech: Iterable[Sequence[Event] | None] | None = None,
        segments: Iterable[Sequence[tuple[float, float]]] | None = None,
        windows: bool = True,
    ) -> list[list[Event]]:
        """As `caption` for each video, in batches. Each other argument has an item for each."""
        if isinstance(videos, str | bytes | PathLike | Mapping):
            raise InputError("caption_many takes a list of videos. For one, use caption.")
        columns = {"durations": durations, "speech": speech, "segments": segments}
        items = {name: iter(values) for name, values in columns.items() if values is not None}
        absent = object()

        def given() -> Iterator[Video]:
            for number, video in enumerate(videos):
                own: Any = {name: next(values, absent) for name, values in items.items()}
                if short := [name for name, value in own.items() if value is absent]:
                    raise InputError(f"{short[0]} has fewer items than there are videos")
                try:
                    yield self._given(video, *map(own.get, columns))
                except InputError as error:
                    raise InputError(f"video {number}: {error}") from None
            if long := [name for name, rest in items.items() if next(rest, absent) is not absent]:
                raise InputError(f"{long[0]} has more items than there are videos")

        checked, again = tee(given())
        results, doubts = [], Counter[str]()
        for (_, events), video in zip(self.events(checked, windows), again, strict=True):
            results.append(events)
            doubts.update(self._doubts(video, events, windows))
        for doubt, count in doubts.items():
            logger.warning("Warning: for %d of %d videos, %s", count, len(results), doubt)
        return results

    def _given(
        self,
        features: Any,
        duration: float | None = None,
        speech: Sequence[Event] | None = None,
        segments: Sequence[tuple[float, float]] | None = None,
    ) -> Video:
        if isinstance(features, str | PathLike | bytes):
            features, found_duration, found_speech = self._read(features, speech is None)
            duration = found_duration if duration is None else duration
            speech = found_speech if speech is None else speech
        elif features is not None and not self._has_stated_assumption:
            self._has_stated_assumption = True
            recorded = {} if duration is None else {"fps": None}
            logger.warning("For an array, %s", assumption(self.bundle.features, recorded))
        return self.video("", features, duration, speech or (), segments)

    def _read(
        self, source: str | PathLike[str] | bytes, with_speech: bool
    ) -> tuple[Any, float | None, tuple[Event, ...]]:
        if isinstance(source, bytes):
            return self._reader.read(source, with_speech)
        finder = Finder(self.bundle.features)
        found = finder.find([user_path(source)])
        raise_problems("input", finder.problems)
        if len(found) != 1:
            raise InputError(f"{source} holds {len(found)} videos. Give one at a time.")
        self._reader.forget()
        return self._reader.read(found[0], with_speech)

    def describe(self, video: Video, windows: bool = True) -> tuple[list[Event], list[str]]:
        """The events of a video of any length, and reasons to doubt them."""
        ((_, events),) = self.events([video], windows)
        return events, self._doubts(video, events, windows)

    def _doubts(self, video: Video, events: Sequence[Event], windows: bool) -> list[str]:
        warnings = []
        # Joining windows makes one event of a sentence that each of them repeats.
        spans_windows = (
            windows
            and self.is_long(video)
            and any(event.end - event.start > video.duration / 2 for event in events)
        )
        if len({event.sentence for event in events}) == 1 and (len(events) > 1 or spans_windows):
            warnings.append(
                f"the output is one sentence repeated ({events[0].sentence!r}). The model may "
                "be undertrained, or the video unlike those that it was trained on."
            )
        if misses_speech(self.bundle, video):
            warnings.append(NO_SPEECH)
        if self.bundle.features["normalized"] and not has_unit_length(video.features):
            warnings.append("the model was trained on frames of unit length, and these are not")
        return warnings

    def events(
        self, videos: Iterable[Video], windows: bool = True
    ) -> Iterator[tuple[str, list[Event]]]:
        """Each video's events as users get them. Captioning and evaluating both come here."""
        size = self._window_size
        for is_long, group in groupby(videos, lambda video: windows and self.is_long(video)):
            if not is_long:
                yield from self.predict(group)
                continue
            for video in group:
                parts, again = tee(cut_into_windows(video, size.seconds, size.frames))
                found = (events for _, events in self.predict(part.video for part in again))
                yield video.id, join(zip(parts, found, strict=True), video.duration)

    def is_long(self, video: Video) -> bool:
        """Whether it is seen in windows. Given segments never are."""
        return video.segments is None and self._window_size.cuts(
            video.duration, len(video.features)
        )

    def video(
        self,
        video_id: str,
        features: Any,
        duration: float | None,
        speech: Sequence[Event],
        segments: Sequence[Sequence[float]] | None,
    ) -> Video:
        """Check a caller's values against what this model was trained on."""
        if not self.bundle.recipe.dataset.has_features:
            features = blank_features()
        if isinstance(features, torch.Tensor):
            features = features.detach().float().cpu()
        features = checked_features(features)
        width, fps = self.bundle.features["width"], self.bundle.features["fps"]
        if features.shape[1] != width:
            raise InputError(
                f"the features are {features.shape[1]} wide, but this model takes {width} "
                f"(its features' width; encoder: {self.bundle.features['encoder']})"
            )
        if duration is None:
            if fps is None:
                raise InputError(
                    "this model records no frame rate, so give the duration: --duration, --fps, a "
                    "card whose annotations have it, or `duration` in Python or a request"
                )
            duration = len(features) / fps
        if not _are_times(duration) or duration <= 0:
            raise InputError(f"the duration is {duration!r}, not a positive number of seconds")
        if duration > MAX_VIDEO_SECONDS:
            raise InputError(
                f"the duration is {duration:g} s, over the limit of {MAX_VIDEO_SECONDS}"
            )
        for line in speech:
            if not (
                isinstance(line, Event)
                and _are_times(line.start, line.end)
                and isinstance(line.sentence, str)
            ):
                raise InputError(f"the speech holds {line!r}, not an Event with finite times")
        return Video(video_id, float(duration), features, tuple(speech), self._spans(segments))

    def _spans(
        self, segments: Sequence[Sequence[float]] | None
    ) -> tuple[tuple[float, float], ...] | None:
        if segments is None:
            return None
        if not self.bundle.recipe.needs_segments:
            raise InputError("this model finds its own segments, so it takes none")
        for span in segments:
            if not hasattr(span, "__len__") or len(span) != 2 or not _are_times(*span):
                raise InputError(f"the segment {span!r} is not (start, end) in seconds")
        return tuple((float(start), float(end)) for start, end in segments)

    def predict(self, videos: Iterable[Video]) -> Iterator[tuple[str, list[Event]]]:
        """Each video seen whole, in batches."""
        videos, size = iter(videos), self.bundle.recipe.validation.batch_size_on(self.device.type)
        while group := list(islice(videos, size)):
            batch = collate([self.preparer.inputs(video) for video in group], self.device)
            with predicting(self.device, self.dtype):
                events = decode(self.network, batch, self.bundle.recipe.decoding, self._prior)
            yield from zip((video.id for video in group), events, strict=True)


def _are_times(*values: Any) -> bool:
    return all(isinstance(value, Real) and math.isfinite(value) for value in values)
