"""The videos that a model has seen, recorded so that no id can be read back."""

from __future__ import annotations

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from densecue.identifiers import core_name, folders_of
from densecue.schema import Video

_SKETCH_WIDTH = 24
_SAME_LOOK = 0.95
"""The cosine of two sketches. Another frame rate or scaling leaves it higher."""


class VideoMark(NamedTuple):
    """What tells one video from another. Many data sets have a `v0`, so the id is not enough."""

    path: str
    """Hashes of the id's name and of its folders, the innermost first, joined by slashes."""
    duration: float | None
    content: str = ""
    """A hash of the features, which a renamed video keeps."""
    width: int = 0
    sketch: str = ""
    """The direction of the mean frame, which is much the same after another extraction."""

    @classmethod
    def of(cls, video_id: str, duration: float | None, features: np.ndarray | None = None) -> Self:
        names = (core_name(video_id), *folders_of(video_id))
        path = "/".join(_hash(name.encode(errors="replace")) for name in names)
        # Frames that never change, as in a data set with speech alone, tell no video from another.
        if features is None or (features == features[:1]).all():
            return cls(path, duration)
        frames = features.astype(np.float32)
        return cls(path, duration, _hash(frames.tobytes()), frames.shape[1], _sketch(frames))

    @classmethod
    def of_video(cls, video: Video) -> Self:
        return cls.of(video.id, video.duration, video.features)

    @property
    def name(self) -> str:
        return self.path.partition("/")[0]

    def resembles(self, other: VideoMark) -> bool:
        """Whether the ids agree, and neither the durations nor the features speak against it."""
        if any(a != b for a, b in zip(self.path.split("/"), other.path.split("/"), strict=False)):
            return False
        # Annotators round durations, and frames give them only to a second or so.
        if (self.duration and other.duration) and not math.isclose(
            self.duration, other.duration, rel_tol=0.02, abs_tol=1.5
        ):
            return False
        if not self.sketch or self.width != other.width:
            return True
        a, b = (np.frombuffer(bytes.fromhex(m.sketch), np.int8) * 1.0 for m in (self, other))
        return bool(a @ b >= _SAME_LOOK * np.linalg.norm(a) * np.linalg.norm(b))


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _sketch(frames: np.ndarray) -> str:
    """A count sketch, which roughly keeps angles. Its signs must be the same in every release."""
    width = frames.shape[1]
    signs = np.frombuffer(hashlib.shake_128(b"densecue").digest(width), np.uint8) % 2 * 2.0 - 1
    sums = np.bincount(np.arange(width) % _SKETCH_WIDTH, signs * frames.mean(0, dtype=np.float64))
    return bytes(np.round(127 * sums / (np.abs(sums).max() or 1)).astype(np.int8)).hex()


class VideoSet:
    def __init__(self, marks: Iterable[VideoMark] = ()) -> None:
        self.marks = list(dict.fromkeys(marks))
        self._contents = {mark.content for mark in self.marks if mark.content}
        self._by_name: dict[str, list[VideoMark]] = defaultdict(list)
        for mark in self.marks:
            self._by_name[mark.name].append(mark)

    def __contains__(self, mark: VideoMark) -> bool:
        namesakes = self._by_name.get(mark.name, [])
        return mark.content in self._contents or any(map(mark.resembles, namesakes))


@dataclass(frozen=True)
class SeenVideos:
    """Those of a model, and of every model that it started from."""

    trained_on: VideoSet = field(default_factory=VideoSet)
    chosen_on: VideoSet = field(default_factory=VideoSet)
    """The videos whose scores chose an epoch, a trial or the decoding."""

    def __or__(self, other: SeenVideos) -> SeenVideos:
        return SeenVideos(
            VideoSet([*self.trained_on.marks, *other.trained_on.marks]),
            VideoSet([*self.chosen_on.marks, *other.chosen_on.marks]),
        )

    def without_features(self) -> SeenVideos:
        """For videos with another encoder's features, which only ids and durations can match."""
        parts = (self.trained_on.marks, self.chosen_on.marks)
        return SeenVideos(*(VideoSet(VideoMark(m.path, m.duration) for m in p) for p in parts))

    def to_json(self) -> dict[str, Any]:
        return {"trained_on": self.trained_on.marks, "chosen_on": self.chosen_on.marks}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> SeenVideos:
        parts = (content["trained_on"], content["chosen_on"])
        return cls(*(VideoSet(VideoMark(*mark) for mark in part) for part in parts))
