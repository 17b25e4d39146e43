"""Train one recipe, and register its model."""

import logging
from pathlib import Path
from typing import Any

from densecue.config.recipe import Recipe
from densecue.distributed.resources import allocate, live_nodes
from densecue.distributed.tuner import run_trials
from densecue.errors import DensecueError
from densecue.jobs.conclusion import conclude
from densecue.jobs.lifecycle import ending, open_job, with_data
from densecue.jobs.reporting import score_for_reporting
from densecue.runs.identity import run_identity
from densecue.runs.ledger import TOP, Entry, Ledger
from densecue.runs.retention import tidy
from densecue.runs.summary import run_summary
from densecue.search.first_release import as_begun

logger = logging.getLogger(__name__)


def train(recipe: Recipe, output: Path, name: str | None, stem: str) -> dict[str, Any]:
    allocation = allocate(recipe.resources, live_nodes())
    recipe = as_begun(recipe, output, name, lambda r: run_identity(*with_data(r, output)))
    with open_job(recipe, allocation, output, name, stem, run_identity) as job:
        ledger = job.ledger
        entry = ledger.state.entries.get(TOP)
        if entry is None or entry.status != "finished":
            settings = job.recipe.to_json()
            entry = ledger.begin(
                Entry(key=TOP, name=ledger.folder.name, kind="run", settings=settings)
            )
        with ending(ledger, entry):
            if entry.status == "running":
                logger.info("Training %s on %s", entry.name, allocation)
                run_trials(_SingleRun(job.recipe, entry, ledger), job.context, ledger)
            tidy(ledger, [entry])
            score_for_reporting([entry], ledger, job.context)
            summary = job.summary(entry) | run_summary(ledger, entry, job.run_ids())
            return conclude(job.uploader, ledger, entry, summary, documents=[])


class _SingleRun:
    """The run as Tune's only trial, so that its reports take the same path as a search's."""

    def __init__(self, recipe: Recipe, entry: Entry, ledger: Ledger) -> None:
        self._recipe, self._entry, self._ledger = recipe, entry, ledger
        self._has_started = False

    @property
    def is_done(self) -> bool:
        return self._entry.is_over

    def start_next(self) -> Entry | None:
        if self._has_started and self._entry.status != "interrupted":
            return None
        self._has_started = True
        return self._ledger.begin(self._entry)

    def recipe(self, entry: Entry) -> Recipe:
        return self._recipe

    def stops_job(self, entry: Entry, error: DensecueError) -> bool:
        return True

    def tell(self, entry: Entry, error: DensecueError | None) -> None:
        pass
