"""Prepared examples: a preparer's arrays for every video, cached as Parquet.

`cache/examples` holds only an index. The arrays lie in `cache/arrays` and the assets in
`cache/assets`, each under a hash of its content. The few arrays in which a search's trials differ
are kept apart from the others, such as the frames, which all trials then share. An example is a row
group of its own, so any order can be read without the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy

from densecue import storage
from densecue.data.seen import VideoMark
from densecue.errors import DensecueError
from densecue.families import get_family
from densecue.files import read_json

if TYPE_CHECKING:
    from densecue.families.interface import Example

INDEX = "examples.json"
ARRAYS = "arrays.parquet"


@dataclass(frozen=True)
class Examples:
    """Rows number the training examples first, then the validation ones, which have no targets."""

    folder: Path

    @property
    def is_prepared(self) -> bool:
        return self.find_damage() is None

    def find_damage(self) -> tuple[Path, str] | None:
        """Brings every folder to this node. Gives the first that is missing or changed, and why."""
        for folder in self._folders():
            if cause := storage.find_damage(folder) if storage.fetch(folder) else "it is missing":
                return folder, cause
        return None

    def require_undamaged(self) -> None:
        if damage := self.find_damage():
            raise storage.damage_error(*damage)

    def _folders(self) -> Iterator[Path]:
        """The index comes first, and is read only once the caller has gone on from it."""
        yield self.folder
        yield self.assets
        for file in self._index["files"]:
            yield from (self.cache / "arrays" / file[part] for part in ("own", "shared"))

    @property
    def cache(self) -> Path:
        return self.folder.parent.parent

    @cached_property
    def _index(self) -> dict[str, Any]:
        return dict(read_json(self.folder / INDEX))

    @cached_property
    def _places(self) -> list[tuple[Path, Path, int]]:
        """Each row's own file, its shared file, and its row group in both."""
        places = []
        for file in self._index["files"]:
            own, shared = (self.cache / "arrays" / file[k] / ARRAYS for k in ("own", "shared"))
            places += [(own, shared, group) for group in range(len(file["ids"]))]
        return places

    @cached_property
    def ids(self) -> list[str]:
        return [video_id for file in self._index["files"] for video_id in file["ids"]]

    @cached_property
    def marks(self) -> list[VideoMark]:
        return [VideoMark(*mark) for file in self._index["files"] for mark in file["marks"]]

    @cached_property
    def lengths(self) -> list[int]:
        """Each row's `speech_length`, or 0 in a family that reads no speech."""
        return [length for file in self._index["files"] for length in file["lengths"]]

    @property
    def assets(self) -> Path:
        return self.cache / "assets" / str(self._index["assets"])

    @property
    def training_rows(self) -> range:
        return range(self._index["training_rows"])

    @property
    def validation_rows(self) -> range:
        return range(self._index["training_rows"], len(self.ids))

    @property
    def counts(self) -> dict[str, int]:
        """What the preparer cut or dropped."""
        return dict(self._index["counts"])

    @property
    def mean_bytes(self) -> float:
        return sum(file["bytes"] for file in self._index["files"]) / len(self.ids)

    def read_encoded(self, rows: Sequence[int]) -> pa.Table:
        """A table for `decode`."""
        with ExitStack() as stack:
            files: dict[Path, pq.ParquetFile] = {}

            def read_group(path: Path, group: int) -> pa.Table:
                try:
                    if path not in files:
                        file = pq.ParquetFile(path, page_checksum_verification=True)
                        files[path] = stack.enter_context(file)
                    return files[path].read_row_group(group, use_threads=False)
                except (OSError, pa.ArrowException) as error:
                    raise storage.damage_error(path.parent, f"{path.name}: {error}") from None

            places = [self._places[row] for row in rows]
            own = pa.concat_tables(read_group(path, group) for path, _, group in places)
            shared = pa.concat_tables(read_group(path, group) for _, path, group in places)
        return shared.append_column("own", own["arrays"]).combine_chunks()

    @cached_property
    def _expand(self) -> Callable[[Example], Example]:
        return get_family(self._index["family"]).expander(self.assets)

    def decode(self, table: pa.Table, rows: Sequence[int]) -> Iterator[Example]:
        """The loop knows an example by its place, so one out of place would be misattributed."""
        if table["id"].to_pylist() != [self.ids[row] for row in rows]:
            raise DensecueError(f"the examples in {self.folder} did not arrive in the order asked")
        for parts in zip(table["arrays"], table["own"], strict=True):
            shared, own = (safetensors.numpy.load(part.as_py()) for part in parts)
            yield self._expand(shared | own)

    def read(self, rows: Sequence[int]) -> Iterator[Example]:
        """Read in this process. Training under Ray streams the same rows through Ray Data."""
        for start in range(0, len(rows), 64):
            some = rows[start : start + 64]
            yield from self.decode(self.read_encoded(some), some)
