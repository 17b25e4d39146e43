"""Run one recipe under Ray: its earlier stages, its examples, and its own training."""

import shutil
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import ray
from filelock import FileLock

from densecue.config.recipe import Recipe
from densecue.data.shards import Shards
from densecue.distributed import pipelines
from densecue.distributed.failures import explained
from densecue.distributed.mailbox import Mailbox, Message, Note, StageEnded, StageStarted, this_node
from densecue.distributed.resources import Allocation, wait_until_free
from densecue.distributed.train import run_job
from densecue.files import fingerprint, fingerprint_path, read_json, write_json
from densecue.training.examples import examples_folder, prepare_examples
from densecue.training.job import CHECKPOINT, Job, bundle_folder

_FINISHED = "finished.json"


@dataclass(frozen=True)
class Workshop:
    """What all runs of one command share."""

    shards: Shards
    output: Path
    allocation: Allocation
    mailbox: Mailbox

    def run(self, stages: list[Recipe], folder: Path) -> Generator[Message, None, None]:
        """Train the last of `stages` in `folder`, after any earlier one that is not cached."""
        wait_until_free(self.allocation, stages[-1].resources.start_timeout)
        start = Path(stages[0].init_from) if stages[0].init_from else None
        start_key = fingerprint_path(start) if start and len(stages) > 1 else None
        for number, recipe in enumerate(stages[:-1], 1):
            start_key = self._stage_key(recipe, start_key)
            start = yield from self._earlier_stage(number, recipe, start_key, start)
        try:
            yield from self._train(stages[-1], folder, start)
        except GeneratorExit:
            _tidy(folder)
            raise
        _tidy(folder)

    def run_apart(self, stages: list[Recipe], folder: Path) -> Iterator[Message]:
        """`run` in a process of its own. Its thread would outlive Ray in an interrupted driver."""
        task: Any = ray.remote(_run)
        task = task.options(num_cpus=0, max_retries=0, label_selector=this_node())
        with explained("training"):
            for message in task.remote(self, stages, folder):
                yield ray.get(message)

    def _stage_key(self, recipe: Recipe, start_key: str | None) -> str:
        """A hash of all that decides a stage's weights, and of nothing else."""
        settings = recipe.model_dump(
            mode="json",
            exclude={
                **dict.fromkeys(("dataset", "resources", "init_from", "init_settings"), True),
                "validation": {"metrics", "batch_size"},
            },
        )
        examples = examples_folder(recipe, self.shards, self.output).name
        return fingerprint([settings, examples, start_key])

    def _earlier_stage(
        self, number: int, recipe: Recipe, key: str, start: Path | None
    ) -> Generator[Message, None, Path]:
        folder = self.output / "cache" / "stages" / key
        # Trials that share the stage wait here, and then find it done.
        with FileLock(f"{folder}.lock", thread_local=False):
            if (folder / _FINISHED).is_file():
                yield Note(f"reusing stage {number} from {folder}")
            else:
                yield StageStarted(number, recipe)
                yield from self._train(recipe, folder, start)
                # The loop keeps one bundle, the best.
                (bundle,) = folder.glob(bundle_folder(folder, "*").name)
                write_json(folder / _FINISHED, {"bundle": bundle.name})
                _tidy(folder)
                yield StageEnded()
        return folder / str(read_json(folder / _FINISHED)["bundle"])

    def _train(
        self, recipe: Recipe, folder: Path, start: Path | None
    ) -> Generator[Message, None, None]:
        if not examples_folder(recipe, self.shards, self.output).is_dir():
            yield Note("preparing examples", is_progress=True)
        execute = partial(pipelines.execute, self.allocation)
        examples = prepare_examples(recipe, self.shards, self.output, execute)
        for what, count in examples.counts.items():
            yield Note(f"{count} {what}")
        job = Job(recipe, self.shards.folder, examples.folder, folder, start)
        with closing(run_job(job, self.allocation, self.mailbox)) as messages:
            yield from messages


def _run(workshop: Workshop, stages: list[Recipe], folder: Path) -> Iterator[Message]:
    yield from workshop.run(stages, folder)


def _tidy(folder: Path) -> None:
    """Once a run has ended, only its best bundle is of use."""
    (folder / CHECKPOINT).unlink(missing_ok=True)
    shutil.rmtree(folder / "ray-train", ignore_errors=True)
