"""Prepared examples, cached as Parquet, and the order in which each rank reads them.

`cache/examples` holds only an index. The arrays lie in `cache/arrays` and the assets in
`cache/assets`, each under a hash of its content. The few arrays in which a search's trials differ
are kept apart from the others, such as the frames, which all trials then share. An example is a row
group of its own, so any order can be read without the rest.

The order follows from the seed and the epoch alone. So every rank takes the same number of steps,
the batches are the same for any number of workers, and a resumed run goes on as if never stopped.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy

from densecue import storage
from densecue.config.recipe import Train
from densecue.data.seen import VideoMark
from densecue.errors import DensecueError
from densecue.families import get_family
from densecue.files import read_json

if TYPE_CHECKING:
    from densecue.families.interface import Example


INDEX = "examples.json"
ARRAYS = "arrays.parquet"
# Sorting more videos at once would leave less padding, but the same ones would meet every epoch.
_BATCHES_SORTED_TOGETHER = 8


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


def blame_damage(shards: Path, examples: Path) -> None:
    """Raise a `DamageError` if the inputs of a run that has failed are damaged."""
    storage.require_undamaged(shards)
    if examples.exists():
        Examples(examples).require_undamaged()


@dataclass(frozen=True)
class Share:
    """One rank's part of one batch."""

    rows: list[int]
    is_filler: bool = False
    """A last batch may have fewer videos than there are ranks, yet every rank must step."""


def steps_per_epoch(videos: int, settings: Train) -> int:
    return math.ceil(videos / settings.batch_size)


def epoch_shares(
    videos: int, settings: Train, epoch: int, rank: int, ranks: int, lengths: Sequence[int] = ()
) -> list[Share]:
    """`lengths` are those of the rows' transcripts."""
    rng = np.random.default_rng([settings.seed, epoch])
    order = rng.permutation(videos).tolist()
    if settings.group_by_length and len(set(lengths[:videos])) > 1:
        pools = _cut(order, settings.batch_size * _BATCHES_SORTED_TOGETHER)
        order = [row for pool in pools for row in _by_length(pool, lengths)]
        batches = _cut(order, settings.batch_size)
        rng.shuffle(batches)
    else:
        batches = _cut(order, settings.batch_size)
    return [
        Share(batch[rank::ranks]) if rank < len(batch) else Share(batch[:1], is_filler=True)
        for batch in batches
    ]


def validation_rows(examples: Examples, rank: int, ranks: int) -> list[int]:
    return sorted(examples.validation_rows, key=examples.lengths.__getitem__)[rank::ranks]


def epoch_rows(examples: Examples, settings: Train, epoch: int, rank: int, ranks: int) -> list[int]:
    """All that a rank reads in an epoch: its shares of the batches, then of the validation."""
    videos = len(examples.training_rows)
    shares = epoch_shares(videos, settings, epoch, rank, ranks, examples.lengths)
    return [row for share in shares for row in share.rows] + validation_rows(examples, rank, ranks)


def _by_length(rows: list[int], lengths: Sequence[int]) -> list[int]:
    """Silent videos, whose transcript is its end mark alone, keep their random places.

    Batches of them would have no loss on speech, and so change the weight of that loss.
    """
    spoken = iter(sorted((row for row in rows if lengths[row] > 1), key=lengths.__getitem__))
    return [next(spoken) if lengths[row] > 1 else row for row in rows]


def _cut(rows: list[int], size: int) -> list[list[int]]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def derived_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])
