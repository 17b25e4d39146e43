"""Run one recipe under Ray: its earlier stages, its examples, and its own training."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import ray

from densecue import storage
from densecue.config.recipe import Recipe
from densecue.data.shards import Shards
from densecue.distributed import pipelines
from densecue.distributed.crew import Crew
from densecue.distributed.failures import explained
from densecue.distributed.mailbox import Mailbox, Message, Note, StageEnded, StageStarted, this_node
from densecue.distributed.resources import Allocation, live_nodes, wait_until_free
from densecue.errors import CrashError, DamageError, DensecueError, TransientError
from densecue.files import fingerprint, fingerprint_path
from densecue.training.damage import blame_damage, finished_stage, record_stage
from densecue.training.examples import Examples
from densecue.training.job import EpochReport, Job, bundle_folder, clear_run
from densecue.training.limits import limit_warnings
from densecue.training.preparation import examples_folder, prepare_examples, runs_text_encoder


@dataclass(frozen=True)
class Workshop:
    """What all runs of one command share."""

    shards: Shards
    output: Path
    allocation: Allocation
    mailbox: Mailbox

    @cached_property
    def crew(self) -> Crew:
        """Each process that the workshop is sent to gets its own."""
        return Crew(self.allocation, self.output, self.mailbox)

    def run(self, stages: list[Recipe], folder: Path) -> Generator[Message, None, None]:
        """Train the last of `stages` in `folder`, after any earlier one that is not cached."""
        start = Path(stages[0].init_from) if stages[0].init_from else None
        start_key = fingerprint_path(start) if start and len(stages) > 1 else None
        for number, recipe in enumerate(stages[:-1], 1):
            start_key = self._stage_key(recipe, start_key)
            start = yield from self._earlier_stage(number, recipe, start_key, start)
        yield from self._train(stages[-1], folder, start)

    def run_apart(self, stages: list[Recipe], folder: Path) -> Iterator[Message]:
        """`run` in a process of its own. Its thread would outlive Ray in an interrupted driver."""
        task: Any = ray.remote(_run)
        task = task.options(num_cpus=0, max_retries=0, label_selector=this_node())
        with explained("training", folder):
            for message in task.remote(self, stages, folder):
                yield ray.get(message)

    def _stage_key(self, recipe: Recipe, start_key: str | None) -> str:
        """A hash of all that decides a stage's weights, and of nothing else."""
        settings = recipe.cache_key()
        for name in ("dataset", "resources", "init_from", "init_settings"):
            del settings[name]
        del settings["validation"]["metrics"], settings["validation"]["batch_size"]
        examples = examples_folder(recipe, self.shards, self.output).name
        return fingerprint([settings, examples, start_key])

    def _earlier_stage(
        self, number: int, recipe: Recipe, key: str, start: Path | None
    ) -> Generator[Message, None, Path]:
        folder = self.output / "cache" / "stages" / key
        # Trials that share the stage wait here, and then find it done.
        with storage.claim(folder, wait=True):
            if finished := finished_stage(folder):
                yield Note(f"reusing stage {number} from {storage.address(folder)}")
                return finished
            yield StageStarted(number, key, recipe)
            for message in self._train(recipe, folder, start):
                if isinstance(message, EpochReport):
                    bundle = bundle_folder(folder, message.best_epoch)
                yield message
            yield StageEnded()
            record_stage(bundle)
            clear_run(folder, keep=bundle)
        return bundle

    def _train(
        self, recipe: Recipe, folder: Path, start: Path | None
    ) -> Generator[Message, None, None]:
        """Start new workers, from the last checkpoint, whenever one is lost."""
        epoch = losses = 0
        while True:
            try:
                with closing(self._attempt(recipe, folder, start)) as messages:
                    for message in messages:
                        if isinstance(message, EpochReport) and message.epoch > epoch:
                            epoch, losses = message.epoch, 0
                        yield message
                return
            except DamageError:
                raise
            except DensecueError as error:
                examples = Examples(examples_folder(recipe, self.shards, self.output))
                blame_damage(error, self.output, self.shards.folder, examples)
                if not isinstance(error, TransientError):
                    raise
                losses += 1
                if losses > recipe.resources.restarts:
                    raise CrashError(f"{error}\nIt was started {losses} times.") from None
                reason = str(error).splitlines()[0][:200]
                yield Note(f"restarting after epoch {epoch}: {reason}", is_progress=True)

    def _attempt(
        self, recipe: Recipe, folder: Path, start: Path | None
    ) -> Generator[Message, None, None]:
        storage.require_undamaged(storage.require(self.shards.folder))
        examples = Examples(examples_folder(recipe, self.shards, self.output))
        if not examples.is_prepared:
            yield Note("preparing examples", is_progress=True)
            self._prepare(recipe)
        for what, count in examples.counts.items():
            yield Note(f"{count} {what}")
        yield from map(Note, limit_warnings(recipe, self.shards, examples.counts))
        job = Job(recipe, self.shards.folder, examples.folder, folder, start)
        yield from self.crew.run(job)

    def _prepare(self, recipe: Recipe) -> None:
        needs_gpu = self.allocation.gpus > 0 and runs_text_encoder(recipe, self.shards, self.output)
        # On one machine the tasks borrow the workers' CPUs, while those start or wait. Otherwise
        # they must be given a GPU or a node, so the workers make room.
        borrows = not needs_gpu and len(live_nodes()) == 1
        if borrows:
            self.crew.gather(recipe.resources.start_timeout)
        else:
            self.crew.dismiss()
            wait_until_free(self.allocation, recipe.resources.start_timeout)
        execute = partial(pipelines.execute, self.allocation, self.output, borrows=borrows)
        on_gpu = partial(execute, with_gpu=True) if needs_gpu else None
        prepare_examples(recipe, self.shards, self.output, execute, on_gpu)


def _run(workshop: Workshop, stages: list[Recipe], folder: Path) -> Iterator[Message]:
    try:
        yield from workshop.run(stages, folder)
    finally:
        workshop.crew.dismiss()
