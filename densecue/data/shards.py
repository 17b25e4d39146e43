"""The stored form of a data set: Parquet shards, references and a manifest."""

import json
import os
from collections.abc import Iterator, Sequence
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
        # The path of the video's file, as bytes, since a name need not be valid text.
        ("source", pa.binary()),
    ]
)

Record = tuple[Video, tuple[Event, ...]]
"""A video and its events as published."""


def _event_rows(events: Sequence[Event]) -> list[dict[str, Any]]:
    return [{"start": e.start, "end": e.end, "sentence": valid_text(e.sentence)} for e in events]


def write_shard(path: Path, records: Sequence[Record]) -> None:
    rows = [
        {
            "id": video.id,
            "duration": video.duration,
            "frames": len(video.features),
            "dtype": video.features.dtype.str,
            "features": video.features.tobytes(),
            "speech": _event_rows(video.speech),
            "events": _event_rows(events),
            "source": video.source and bytes(video.source),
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
        source = Path(os.fsdecode(row["source"])) if row.get("source") else None
        video = Video(row["id"], row["duration"], features, speech, source=source)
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

    def rows(self, split: str, columns: list[str]) -> Iterator[dict[str, Any]]:
        """Quicker than `records`, since the other columns are never read."""
        for file in self.files(split):
            yield from read_rows(file, columns)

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
