"""Prepared examples: a preparer's arrays for every video, cached as Parquet.

The folder's name is a hash of the data and of all settings that a preparer can see. Each example
is a row group of its own, so any order of examples can be read without reading the rest.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy
from filelock import FileLock

from densecue import storage
from densecue.config.card import TRAIN_SPLIT
from densecue.config.recipe import Recipe
from densecue.data.cleaning import training_events
from densecue.data.shards import Shards, read_shard, write_table
from densecue.errors import InputError
from densecue.families import get_family
from densecue.families.corpus import TrainingCorpus, text_encoder_key
from densecue.families.interface import visible_video
from densecue.files import atomic_file, fingerprint, fingerprint_path, read_json, write_json

if TYPE_CHECKING:
    from densecue.families.interface import Example

logger = logging.getLogger(__name__)

_INDEX = "examples.json"
_INDEX_VERSION = 3
_SCHEMA = pa.schema([("example", pa.large_binary())])

Work = Callable[[], Any]
Executor = Callable[[Sequence[Work]], list[Any]]
"""Runs pieces of work, perhaps elsewhere, and returns their JSON-like results in order."""


def run_here(work: Sequence[Work]) -> list[Any]:
    return [piece() for piece in work]


@dataclass(frozen=True)
class Examples:
    """Rows number the training examples first, then the validation ones, which have no targets."""

    folder: Path

    @property
    def is_prepared(self) -> bool:
        """Whether every file is as it was written. This reads them all."""
        return self._is_listed() and storage.has_checksums(self.folder) and not self._damage()

    def _is_listed(self) -> bool:
        """The index is written after the files that it lists."""
        storage.fetch(self.folder / storage.CHECKSUMS)
        return storage.fetch(self.folder / _INDEX)

    def _damage(self) -> str | None:
        try:
            names = [file["name"] for file in read_json(self.folder / _INDEX)["files"]]
        except (KeyError, TypeError, InputError):
            return f"{_INDEX} cannot be read"
        for name in (self.assets.name, *names):
            if not storage.fetch(self.folder / name):
                return f"{name} is missing"
        return storage.find_damage(self.folder)

    def fetched(self) -> Examples:
        """With all of its files on this node."""
        storage.require(self.folder / _INDEX)
        # A shared folder was checked when the run began. A mirror is this node's alone.
        if storage.is_remote(self.folder) and self._is_listed() and (damage := self._damage()):
            raise storage.damage_error(self.folder, damage)
        return self

    @cached_property
    def _index(self) -> dict[str, Any]:
        return dict(read_json(self.folder / _INDEX))

    @cached_property
    def _places(self) -> list[tuple[str, int]]:
        return [(f["name"], row) for f in self._index["files"] for row in range(len(f["ids"]))]

    @cached_property
    def ids(self) -> list[str]:
        return [video_id for file in self._index["files"] for video_id in file["ids"]]

    @cached_property
    def lengths(self) -> list[int]:
        """Each row's `speech_length`, or 0 in a family that reads no speech."""
        return [length for file in self._index["files"] for length in file["lengths"]]

    @property
    def assets(self) -> Path:
        return self.folder / "assets"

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
        with ExitStack() as stack:
            files: dict[str, pq.ParquetFile] = {}
            parts = []
            for name, group in (self._places[row] for row in rows):
                path = self.folder / name
                try:
                    if name not in files:
                        file = pq.ParquetFile(path, page_checksum_verification=True)
                        files[name] = stack.enter_context(file)
                    parts.append(files[name].read_row_group(group, use_threads=False))
                except (OSError, pa.ArrowException) as error:
                    raise storage.damage_error(self.folder, f"{name}: {error}") from None
        return pa.concat_tables(parts).combine_chunks()

    def read(self, rows: Sequence[int]) -> Iterator[Example]:
        """Read in this process. Training under Ray streams the same rows through Ray Data."""
        for start in range(0, len(rows), 64):
            yield from decode(self.read_encoded(rows[start : start + 64]))


def decode(table: pa.Table) -> Iterator[Example]:
    return (safetensors.numpy.load(value.as_py()) for value in table["example"])


def examples_folder(recipe: Recipe, shards: Shards, output: Path) -> Path:
    family, settings = get_family(recipe.family), recipe.preparation()
    key = [
        _INDEX_VERSION,
        [recipe.family, family.preparation_version, settings.cache_key(), recipe.needs_segments],
        [shards.fingerprint, recipe.validation.selection_split, text_encoder_key(recipe.dataset)],
        [fingerprint_path(path) for path in family.outside_files(settings)],
    ]
    return output / "cache" / "examples" / fingerprint(key)


def prepare_examples(
    recipe: Recipe, shards: Shards, output: Path, execute: Executor = run_here
) -> Examples:
    """Fit the assets and prepare every video, unless another run has, and its files are sound."""
    examples = Examples(examples_folder(recipe, shards, output))
    with FileLock(f"{examples.folder}.lock"):
        is_listed = examples._is_listed()
        damage = examples._damage() if is_listed else None
        if damage:
            address = storage.address(examples.folder)
            logger.warning("%s is damaged (%s), and is built again", address, damage)
            storage.remove(examples.folder)
        if damage or not is_listed:
            storage.remove(examples.folder / storage.CHECKSUMS)
            _build(recipe, shards, output / "cache", examples, execute)
        # Older releases wrote none.
        if not storage.has_checksums(examples.folder):
            storage.write_checksums(examples.fetched().folder)
            storage.publish(examples.folder / storage.CHECKSUMS)
    return examples


def _build(recipe: Recipe, shards: Shards, cache: Path, new: Examples, execute: Executor) -> None:
    execute([partial(_fit_assets, recipe, shards, cache, new.assets)])
    training = shards.files(TRAIN_SPLIT)
    validation = shards.files(recipe.validation.selection_split)
    files = execute(
        [partial(_prepare_shard, recipe, shard, new, for_training=True) for shard in training]
        + [partial(_prepare_shard, recipe, shard, new, for_training=False) for shard in validation]
    )
    counts: Counter[str] = Counter()
    for file in files:
        counts.update(file.pop("counts"))
    training_rows = sum(len(file["ids"]) for file in files[: len(training)])
    index = {"files": files, "training_rows": training_rows, "counts": dict(sorted(counts.items()))}
    write_json(new.folder / _INDEX, index)
    storage.publish(new.folder / _INDEX)


def _fit_assets(recipe: Recipe, shards: Shards, cache: Path, assets: Path) -> None:
    storage.require(shards.folder)
    if recipe.dataset.generator:
        storage.require_undamaged(storage.require(Path(recipe.dataset.root)))
    corpus = TrainingCorpus(recipe.dataset, shards, cache)
    fit = partial(get_family(recipe.family).fit_assets, recipe.preparation(), corpus)
    storage.cached(assets, fit)


def _prepare_shard(recipe: Recipe, shard: Path, new: Examples, for_training: bool) -> Any:
    storage.require(shard.parent)
    preparer = get_family(recipe.family).preparer(recipe.preparation(), storage.require(new.assets))
    ids, lengths, encoded = [], [], []
    for video, published in read_shard(shard):
        events = training_events(published, video.duration) if for_training else published
        video = visible_video(video, events, recipe.needs_segments)
        example = preparer.inputs(video)
        if for_training:
            example |= preparer.targets(video, events)
        ids.append(video.id)
        lengths.append(int(example.get("speech_length", 0)))
        # safetensors writes an array's memory as it lies, so it must lie in order.
        encoded.append(
            safetensors.numpy.save({k: np.array(v, order="C") for k, v in example.items()})
        )
    role = "training" if for_training else "validation"
    name = f"{role}-{shard.name}"
    with atomic_file(new.folder / name) as scratch:
        write_table(pa.table([encoded], schema=_SCHEMA), scratch, row_group_size=1)
    storage.publish(new.folder / name)
    counts = {f"{what} ({role})": count for what, count in preparer.tally.items() if count}
    size = sum(map(len, encoded))
    return {"name": name, "ids": ids, "lengths": lengths, "bytes": size, "counts": counts}
