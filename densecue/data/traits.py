"""What videos and their features are like. A bundle keeps that of the training videos."""

import base64
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from densecue.schema import Video

# Half-precision unit vectors are off by about 1e-3.
_UNIT_LENGTH_TOLERANCE = 0.02
# Most encoders put all pictures in a narrow cone, and another encoder's lie at right angles to it.
_WITHIN_CONE, _OUTSIDE_CONE = 0.6, 0.15
# With fewer of either, videos may share a direction by chance.
_FEWEST_VIDEOS, _FEWEST_DIMENSIONS = 8, 64


def has_unit_length(features: np.ndarray) -> bool:
    lengths = np.linalg.norm(features.astype(np.float32), axis=1)
    return not np.any(np.abs(lengths[lengths > 0] - 1) > _UNIT_LENGTH_TOLERANCE)


def to_unit_length(features: np.ndarray) -> np.ndarray:
    """Frames of zeros stay as they are."""
    lengths = np.linalg.norm(features.astype(np.float64), axis=1, keepdims=True)
    return np.asarray(features / np.where(lengths > 0, lengths, 1), features.dtype)


def misfits(frames: int, duration: float, fps: float) -> bool:
    """Sliding windows lose a few frames, and durations are often rounded to seconds."""
    return abs(frames - duration * fps) > max(3, fps, 0.1 * duration * fps)


def traits(videos: Iterable[Video], fps: float | None) -> dict[str, Any]:
    """Entries for the feature recipe, by which a model tells that an input is unlike its data."""
    rows = [(v.duration, len(v.features), speech_length(v), _direction(v.features)) for v in videos]
    durations, frames, speech, directions = zip(*rows, strict=True)
    found: dict[str, Any] = {"long_duration": float(np.percentile(durations, 95))}
    found["trained_with_speech"] = any(speech)
    if fps is None:
        found["long_frames"] = round(float(np.percentile(frames, 95)))
    if any(speech):
        found["speech_share"] = sum(map(bool, speech)) / len(speech)
        found["longest_speech"] = max(speech)
    if len(directions) >= _FEWEST_VIDEOS and len(directions[0]) >= _FEWEST_DIMENSIONS:
        axis = _direction(np.stack(directions))
        if np.percentile(np.stack(directions) @ axis, 1) > _WITHIN_CONE:
            steps = np.round(127 * axis / np.abs(axis).max()).astype(np.int8)
            found["direction"] = base64.b64encode(steps.tobytes()).decode()
    return found


def speech_length(video: Video) -> int:
    """In characters."""
    return sum(len(line.sentence) for line in video.speech)


def is_of_another_encoder(features: np.ndarray, trained: Mapping[str, Any]) -> bool:
    """False where the training videos had no direction in common, since nothing then tells."""
    if "direction" not in trained or not features.any():
        return False
    axis = np.frombuffer(base64.b64decode(trained["direction"]), np.int8)
    return bool(_direction(features) @ _direction(axis[None]) < _OUTSIDE_CONE)


def _direction(rows: np.ndarray) -> np.ndarray:
    mean = rows.mean(axis=0, dtype=np.float64)
    return np.asarray(mean / (np.linalg.norm(mean) or 1), np.float32)
