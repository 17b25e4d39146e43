"""From a bundle to events."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from numbers import Real
from typing import Any

import torch

from densecue.data.features import checked_features
from densecue.errors import InputError
from densecue.families import get_family
from densecue.families.network import collate
from densecue.inference.bundle import Bundle
from densecue.schema import Event, Video


def choose_device(name: str | None) -> torch.device:
    """The named device; by default a GPU if there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"cannot use the device {name}: {str(error).splitlines()[0]}") from None
    return device


class Captioner:
    """A trained model. Get one from `densecue.load`; `caption` is its public method."""

    def __init__(self, bundle: Bundle, device: str | None = None) -> None:
        family = get_family(bundle.recipe.family)
        self.bundle = bundle
        self.device = choose_device(device)
        self.preparer = family.preparer(bundle.recipe.preparation(), bundle.assets)
        self.network = family.network(bundle.recipe, bundle.assets, pretrained=False)
        self.network.load_weights(bundle.weights(), str(bundle.folder))
        self.network.to(self.device).eval()

    def caption(
        self,
        features: Any,
        duration: float | None = None,
        *,
        speech: Sequence[Event] = (),
        segments: Sequence[tuple[float, float]] | None = None,
    ) -> list[Event]:
        """The events of one video, from its frame features of shape (frames, width).

        `duration` is in seconds, and follows from the model's frame rate if left out. `segments`
        is for models that were trained to describe given spans.
        """
        video = self.video("", features, duration, speech, segments)
        return next(self.predict([video]))[1]

    def video(
        self,
        video_id: str,
        features: Any,
        duration: float | None,
        speech: Sequence[Event],
        segments: Sequence[Sequence[float]] | None,
    ) -> Video:
        """Check a caller's values against what this model was trained on."""
        if isinstance(features, torch.Tensor):
            features = features.detach().float().cpu()
        features = checked_features(features)
        width, fps = self.bundle.features["width"], self.bundle.features["fps"]
        if features.shape[1] != width:
            raise InputError(
                f"the features are {features.shape[1]} wide, but this model takes {width} "
                f"(encoder: {self.bundle.features['encoder']})"
            )
        if duration is None:
            if fps is None:
                raise InputError("give the duration: this model does not record a frame rate")
            duration = len(features) / fps
        if not _are_times(duration) or duration <= 0:
            raise InputError(f"the duration is {duration!r}, not a positive number of seconds")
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
        videos = iter(videos)
        while group := list(islice(videos, self.bundle.recipe.validation.batch_size)):
            batch = collate([self.preparer.inputs(video) for video in group], self.device)
            with torch.inference_mode():
                events = self.network.predict(batch)
            yield from zip((video.id for video in group), events, strict=True)


def _are_times(*values: Any) -> bool:
    return all(isinstance(value, Real) and math.isfinite(value) for value in values)
