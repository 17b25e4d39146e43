"""Bring the prepared examples to each rank, in the loop's order, through Ray Train's data sets.

An epoch is cut into windows, each a Dataset that is drained at once. One Dataset for a whole run
would spend its time held back by the loop, and Ray Data's executor then spins, holding the GIL.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import ray.data
import ray.train
from ray.data import DataIterator, Dataset

from densecue.config.recipe import Train
from densecue.distributed.cluster import configure_ray_data
from densecue.distributed.resources import on_node
from densecue.distributed.tasks import RETRIES, as_worker, explained
from densecue.training.examples import Examples, epoch_rows, steps_per_epoch

if TYPE_CHECKING:
    from densecue.families.interface import Example

_BLOCK_BYTES = 16 * 2**20
_BLOCK_ROWS = 1024
WINDOW_BYTES = 8 * _BLOCK_BYTES


class EpochWindows(ray.train.DataConfig):
    """In place of Train's equal split, which drops videos and depends on the number of ranks."""

    def __init__(
        self, examples: Examples, settings: Train, ranks: int, window_bytes: int = WINDOW_BYTES
    ) -> None:
        super().__init__(datasets_to_split=[])
        self._examples, self._settings, self._ranks = examples, settings, ranks
        wanted = math.ceil(len(examples.ids) / ranks * examples.mean_bytes / window_bytes)
        # A rank has a row in every step, so no window is empty.
        self._windows = min(wanted, steps_per_epoch(len(examples.training_rows), settings))

    def datasets(self) -> dict[str, Dataset]:
        """For the trainer: every window is drawn from the same examples."""
        configure_ray_data()
        examples = read_examples(self._examples, range(len(self._examples.ids)))
        return dict.fromkeys(self._names(range(1, self._settings.last_epoch + 1)), examples)

    def _names(self, epochs: range) -> list[str]:
        return [f"epoch-{epoch}-{window}" for epoch in epochs for window in range(self._windows)]

    def _rows(self, name: str, rank: int) -> list[int]:
        epoch, window = map(int, name.split("-")[1:])
        rows = epoch_rows(self._examples, self._settings, epoch, rank, self._ranks)
        return list(np.array_split(rows, self._windows)[window].tolist())

    def configure(
        self,
        datasets: dict[str, Dataset],
        world_size: int,
        worker_handles: Any,
        worker_node_ids: Any,
        **kwargs: Any,
    ) -> list[dict[str, DataIterator]]:
        """Train calls this for a window when a rank first asks for it."""
        return [
            {
                name: read_examples(self._examples, self._rows(name, rank), node).iterator()
                for name in datasets
            }
            for rank, node in enumerate(worker_node_ids)
        ]

    def stream(self, epochs: range) -> Iterator[Example]:
        """In a Train worker: its examples, read one window ahead, so that memory is bounded."""
        with ThreadPoolExecutor(1) as reader:
            current: Future[list[Example]] | None = None
            for name in self._names(epochs):
                window = current.result() if current else []
                current = reader.submit(self._read, name)
                yield from window
            yield from current.result() if current else []

    def _read(self, name: str) -> list[Example]:
        with explained("reading the examples", self._examples.folder):
            shard: Any = ray.train.get_dataset_shard(name)
            tables = list(shard.iter_batches(batch_size=None, batch_format="pyarrow"))
        rows = self._rows(name, ray.train.get_context().get_world_rank())
        return list(self._examples.decode(pa.concat_tables(tables), rows))


def read_examples(examples: Examples, rows: Sequence[int], node: str | None = None) -> Dataset:
    """`node` is the reader's. It has the files, and the rows need not cross the network."""
    size = max(1, min(_BLOCK_ROWS, int(_BLOCK_BYTES / examples.mean_bytes)))
    numbers = ray.data.from_items(list(rows), override_num_blocks=math.ceil(len(rows) / size))
    # It is the only way to bound the retries.
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
    return numbers.map_batches(
        partial(_read_block, examples.folder),
        batch_format="pyarrow",
        compute=ray.data.TaskPoolStrategy(size=1),
        # The workers may hold every CPU, and reading would then wait for ever.
        num_cpus=0,
        label_selector=on_node(node),
        max_retries=RETRIES,
    )


def _read_block(folder: Path, numbers: pa.Table) -> pa.Table:
    with as_worker(folder):
        return Examples(folder).read_encoded(numbers["item"].to_pylist())
