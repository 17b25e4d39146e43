"""The stored form of a data set: Parquet shards, references and a manifest."""

import base64
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from densecue import storage
from densecue.errors import InputError, suggest
from densecue.files import read_versioned
from densecue.formats.annotations import read_annotations
from densecue.schema import Event, Video, valid_text

FORMAT_VERSION = 1
MANIFEST = "manifest.json"

_EVENTS = pa.list_(
    pa.struct([("start", pa.float64()), ("end", pa.float64()), ("sentence", pa.string())])
)
_SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("duration", pa.float64()),
        ("frames", pa.int32()),
        ("dtype", pa.string()),
        ("features", pa.large_binary()),
        ("speech", _EVENTS),
        ("events", _EVENTS),
    ]
)

Record = tuple[Video, tuple[Event, ...]]
"""A video and its events as published."""


def write_shard(path: Path, records: Sequence[Record]) -> None:
    def plain(events: Sequence[Event]) -> list[dict[str, Any]]:
        return [
            {"start": e.start, "end": e.end, "sentence": valid_text(e.sentence)} for e in events
        ]

    rows = [
        {
            "id": video.id,
            "duration": video.duration,
            "frames": len(video.features),
            "dtype": video.features.dtype.str,
            "features": video.features.tobytes(),
            "speech": plain(video.speech),
            "events": plain(events),
        }
        for video, events in records
    ]
    write_table(pa.Table.from_pylist(rows, _SCHEMA), path)


def write_table(table: pa.Table, path: Path, row_group_size: int | None = None) -> None:
    # Floats barely compress, so compression and dictionaries would only cost time.
    pq.write_table(
        table,
        path,
        row_group_size=row_group_size,
        compression="none",
        use_dictionary=False,
        write_statistics=False,
        write_page_checksum=True,
    )


def read_rows(path: Path, columns: list[str] | None = None) -> list[dict[str, Any]]:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            return list(file.read(columns, use_threads=False).to_pylist())
    except (OSError, pa.ArrowException) as error:
        raise storage.damage_error(path.parent, f"{path.name}: {error}") from None


def read_shard(path: Path) -> Iterator[Record]:
    for row in read_rows(path):
        features = np.frombuffer(row["features"], row["dtype"]).reshape(row["frames"], -1)
        speech = tuple(Event(**line) for line in row["speech"])
        video = Video(row["id"], row["duration"], features, speech)
        yield video, tuple(Event(**event) for event in row["events"])


@dataclass(frozen=True)
class Shards:
    """A prepared data set on disk."""

    folder: Path
    manifest: dict[str, Any]

    @classmethod
    def open(cls, folder: Path) -> "Shards":
        return cls(folder, read_versioned(folder / MANIFEST, "shard manifest", FORMAT_VERSION))

    @property
    def fingerprint(self) -> str:
        """A hash of the content: the same for the same data, wherever it lies."""
        return str(self.manifest["fingerprint"])

    @property
    def feature_recipe(self) -> dict[str, Any]:
        return dict(self.manifest["features"])

    def split(self, name: str) -> dict[str, Any]:
        splits = self.manifest["splits"]
        if name not in splits:
            raise InputError(f"there is no split {name}. {suggest(name, list(splits))}")
        return dict(splits[name])

    def files(self, split: str) -> list[Path]:
        return [self.folder / name for name in self.split(split)["shards"]]

    def records(self, split: str) -> Iterator[Record]:
        for file in self.files(split):
            yield from read_shard(file)

    def references(self, split: str) -> list[dict[str, tuple[Event, ...]]]:
        """The split's events as published, one mapping for each annotation file."""
        files = (read_annotations(self.folder / name) for name in self.split(split)["references"])
        return [{id_: annotation.events for id_, annotation in file.items()} for file in files]

    def describe(self) -> str:
        synthetic = " (synthetic)" if self.manifest["synthetic"] else ""
        lines = [f"Data set {self.manifest['name']}{synthetic}, fingerprint {self.fingerprint}"]
        for name, split in self.manifest["splits"].items():
            lines.append(f"  {name}: {split['videos']} videos, {split['events']} events")
            lines += [f"    {count} {what}" for what, count in split["counts"].items()]
        return "\n".join(lines)


def content_bytes(record: Record) -> bytes:
    """Everything in a record, for the fingerprint."""
    video, events = record
    text = [[(e.start, e.end, e.sentence) for e in part] for part in (video.speech, events)]
    header = [video.id, video.duration, video.features.shape, video.features.dtype.str, text]
    return json.dumps(header).encode() + video.features.tobytes()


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
