"""The two Ray Data pipelines: preparing feature shards, and streaming examples to a worker."""

from __future__ import annotations

import logging
import pickle
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import ray.data
from ray.data import DataContext, Datasource, ReadTask, TaskPoolStrategy
from ray.data._internal.cluster_autoscaler import get_or_create_autoscaling_coordinator
from ray.data._internal.stats import get_or_create_stats_actor
from ray.data.block import BlockMetadata

from densecue.distributed.failures import explained
from densecue.distributed.mailbox import this_node
from densecue.distributed.resources import Allocation
from densecue.errors import DensecueError
from densecue.training.examples import Examples
from densecue.training.faults import worker_fault
from densecue.training.preparation import Work

if TYPE_CHECKING:
    from densecue.families.interface import Example

# Ray Data would retry for ever a task that is killed for lack of memory.
_RETRIES = 2
_BLOCK_BYTES = 16 * 2**20
_BLOCK_ROWS = 1024
_WINDOW_BYTES = 8 * _BLOCK_BYTES


def configure(in_order: bool = True) -> None:
    context = DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_options.preserve_order = in_order
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    # It is the only way to bound the retries.
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")


def start_bookkeeping() -> None:
    """Ray Data's two actors, which then start while the driver sets up.

    The first lives where it is first needed, and that must not be a passing worker.
    """
    get_or_create_stats_actor()
    get_or_create_autoscaling_coordinator()


def execute(
    allocation: Allocation,
    output: Path,
    work: Sequence[Work],
    borrows: bool = False,
    with_gpu: bool = False,
) -> list[Any]:
    """Run pieces of work within a run's share. With `borrows`, its idle workers hold that share."""
    configure()
    cpus = allocation.cpus if len(work) == 1 else min(1, allocation.cpus)
    dataset = ray.data.from_items(
        [{"work": pickle.dumps(piece)} for piece in work], override_num_blocks=len(work)
    ).map(
        _attempt,  # type: ignore[arg-type]  # Ray's annotation leaves out fn_kwargs.
        fn_kwargs={"output": output},
        num_cpus=0 if borrows else cpus,
        num_gpus=allocation.gpus if with_gpu else 0,
        max_retries=_RETRIES,
        compute=TaskPoolStrategy(size=allocation.workers * int(allocation.cpus / cpus)),
    )
    with explained("a Ray Data task", output):
        rows = dataset.take_all()
    return [outcome_of(row) for row in rows]


def _attempt(row: dict[str, bytes], output: Path) -> dict[str, bytes]:
    try:
        return as_row(pickle.loads(row["work"]))
    except Exception as error:  # Raised, a bug would look like a lost task.
        return {"outcome": pickle.dumps(worker_fault(error, output))}


def as_row(work: Work) -> dict[str, bytes]:
    """The work's result, or its error: raised, Ray would bury that under two tracebacks."""
    try:
        outcome = work()
    except DensecueError as error:
        outcome = error
    return {"outcome": pickle.dumps(outcome)}


def outcome_of(row: dict[str, bytes]) -> Any:
    outcome = pickle.loads(row["outcome"])
    if isinstance(outcome, DensecueError):
        raise outcome
    return outcome


class _RowSource(Datasource):
    """Given rows of the prepared examples, in the given order."""

    def __init__(self, examples: Examples, rows: Sequence[int]) -> None:
        super().__init__()
        self._folder, self._row_bytes = examples.folder, int(examples.mean_bytes)
        size = max(1, min(_BLOCK_ROWS, _BLOCK_BYTES // self._row_bytes))
        self.blocks = np.split(np.array(rows, np.int32), range(size, len(rows), size))

    def estimate_inmemory_data_size(self) -> int:
        return self._row_bytes * sum(map(len, self.blocks))

    def get_read_tasks(self, parallelism: int, *args: Any, **kwargs: Any) -> list[ReadTask]:
        return [
            ReadTask(
                partial(_read_block, Examples(self._folder), rows),
                BlockMetadata(
                    num_rows=len(rows),
                    size_bytes=len(rows) * self._row_bytes,
                    exec_stats=None,
                    input_files=None,
                ),
            )
            for rows in self.blocks
        ]


def _read_block(examples: Examples, rows: np.ndarray) -> list[pa.Table]:
    return [examples.read_encoded(rows.tolist())]


def _read_window(examples: Examples, rows: Sequence[int]) -> list[Example]:
    configure()
    source = _RowSource(examples, rows)
    # Reading asks for no CPU: the workers may hold every one, and it would then wait for ever.
    dataset = ray.data.read_datasource(
        source,
        num_cpus=0,
        # The worker's node has the files, and the rows need not cross the network twice.
        label_selector=this_node(),
        ray_remote_args={"max_retries": _RETRIES},
        compute=TaskPoolStrategy(size=1),
        override_num_blocks=len(source.blocks),
    )
    with explained("reading the examples", examples.folder):
        tables = list(dataset.iter_batches(batch_size=None, batch_format="pyarrow"))
    return list(examples.decode(pa.concat_tables(tables), rows))


def stream(
    examples: Examples, rows: Sequence[int], window_bytes: int = _WINDOW_BYTES
) -> Iterator[Example]:
    """Read one window of rows ahead of the training loop, so that memory is bounded.

    Each window is a Dataset of its own, drained at once. One Dataset for the whole run would
    spend its time held back by the loop, and Ray Data's executor then spins, holding the GIL.
    """
    size = max(1, int(window_bytes / examples.mean_bytes))
    with ThreadPoolExecutor(1) as reader:
        ahead = reader.submit(_read_window, examples, rows[:size])
        for start in range(size, len(rows), size):
            window = ahead.result()
            ahead = reader.submit(_read_window, examples, rows[start : start + size])
            yield from window
        yield from ahead.result()
