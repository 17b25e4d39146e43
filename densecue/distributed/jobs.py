"""The two jobs, `train` and `tune`, from checked settings to a registered model."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from densecue import storage
from densecue.config.recipe import Recipe
from densecue.data.prepare import locate, prepare_shards
from densecue.data.shards import Shards
from densecue.data.tuning import hold_out
from densecue.distributed import pipelines
from densecue.distributed.agenda import Agenda
from densecue.distributed.journal import Journal
from densecue.distributed.mailbox import Mailbox
from densecue.distributed.preflight import check_nodes
from densecue.distributed.reporting import score_for_reporting
from densecue.distributed.resources import allocate, live_nodes
from densecue.distributed.search import Search
from densecue.distributed.stages import Workshop
from densecue.errors import DensecueError, HaltError, TransientError
from densecue.families import stages
from densecue.families.trials import SPACE, SearchPlan
from densecue.results import retries
from densecue.results import summary as summaries
from densecue.results.baseline import baselines
from densecue.results.documents import write_documents
from densecue.results.first_release import as_begun
from densecue.results.identity import run_identity, search_identity
from densecue.results.job_folder import default_folder
from densecue.results.ledger import TOP, Entry, Ledger
from densecue.results.portfolio import space_summaries
from densecue.results.ranking import Ranking
from densecue.results.retention import tidy
from densecue.tracking.conclusion import conclude
from densecue.tracking.copies import part_from_original
from densecue.tracking.courier import Courier
from densecue.tracking.location import Location
from densecue.tracking.runs import Tracker
from densecue.training.faults import naming_faults
from densecue.training.preflight import check_data, files_for_workers

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Job:
    recipe: Recipe
    """With generated data in place."""
    workshop: Workshop
    ledger: Ledger
    courier: Courier

    def summary(self, best: Entry) -> dict[str, Any]:
        """What both jobs report."""
        state, shards = self.ledger.state, self.workshop.shards
        if "probe" not in (state.baseline or {}):
            state.baseline = baselines(shards, self.recipe)
        self.ledger.save()
        return summaries.job_summary(self.ledger, self.recipe, shards, best, self.run_ids())

    def run_ids(self) -> dict[str, str]:
        return self.courier.when_delivered(lambda runs: {key: r.id for key, r in runs.items()})


def _with_data(recipe: Recipe, output: Path) -> tuple[Recipe, Shards]:
    """The recipe with generated data in place, and its shards."""
    recipe = recipe.model_copy(update={"dataset": locate(recipe.dataset, output)})
    return recipe, prepare_shards(recipe.dataset, output)


@contextmanager
def _open_job(
    recipe: Recipe,
    output: Path,
    name: str | None,
    stem: str,
    identify: Callable[[Recipe, Shards], dict[str, Any]],
) -> Iterator[_Job]:
    """Whatever can fail quickly comes before whatever is slow."""
    allocation, mailbox = allocate(recipe.resources, live_nodes()), Mailbox()
    pipelines.start_bookkeeping()
    with naming_faults(output):
        location = Location.of(output)
        tracker = Tracker(location)
        server = location.shown if location.is_server else None
        check_nodes(output, files_for_workers(recipe), server)
        recipe, whole = _with_data(recipe, output)
        shards = hold_out(whole, recipe.validation.tuning_share)
        logger.info("%s", shards.describe())
        check_data(recipe, shards)
        tracker.experiment(recipe.dataset)
        identity = identify(recipe, whole)
        folder = output / name if name else default_folder(output, stem, identity)
        with Ledger.open(folder, identity) as ledger:
            if ledger.state.entries:
                logger.info("Continuing %s", storage.address(folder))
            part_from_original(ledger, location)
            retries.reopen_damaged(ledger)
            with Courier(tracker, ledger, shards) as courier:
                yield _Job(recipe, Workshop(shards, output, allocation, mailbox), ledger, courier)


@contextmanager
def _ending(ledger: Ledger, top: Entry) -> Iterator[None]:
    """Leave every run with a true status, however the block ends."""
    try:
        with naming_faults(ledger.folder):
            yield
    except BaseException as error:
        if isinstance(error, Exception) and top.status == "running":
            can_go_on = isinstance(error, HaltError | TransientError)
            top.end("interrupted" if can_go_on else "failed", str(error))
        ledger.interrupt()
        # The disk may be full. The next start then finds these runs cut short, as they were.
        with suppress(OSError, HaltError):
            ledger.save()
        raise


def train(recipe: Recipe, output: Path, name: str | None, stem: str) -> dict[str, Any]:
    recipe = as_begun(recipe, output, name, lambda r: run_identity(*_with_data(r, output)))
    with _open_job(recipe, output, name, stem, run_identity) as job:
        ledger, workshop = job.ledger, job.workshop
        entry = ledger.state.entries.get(TOP)
        if entry is None or entry.status != "finished":
            settings = job.recipe.to_json()
            entry = ledger.begin(
                Entry(key=TOP, name=ledger.folder.name, kind="run", settings=settings)
            )
        with _ending(ledger, entry):
            if entry.status == "running":
                logger.info("Training %s on %s", entry.name, workshop.allocation)
                journal = Journal(ledger, entry, said=set())
                for message in workshop.run_apart(stages(job.recipe), ledger.folder):
                    journal.record(message)
                journal.end("finished")
            tidy(ledger, [entry])
            score_for_reporting([entry], ledger, workshop)
            summary = job.summary(entry) | summaries.run_summary(ledger, entry, job.run_ids())
            return conclude(job.courier, ledger, entry, summary, documents=[])


def tune(
    plan: SearchPlan, output: Path, name: str | None, retry_failed: bool = False
) -> dict[str, Any]:
    def identify(form: SearchPlan, recipe: Recipe, shards: Shards) -> dict[str, Any]:
        return search_identity(replace(form, recipe=recipe), shards)

    plan = as_begun(plan, output, name, lambda p: identify(p, *_with_data(p.recipe, output)))
    with _open_job(plan.recipe, output, name, plan.name, partial(identify, plan)) as job:
        plan, ledger = replace(plan, recipe=job.recipe), job.ledger
        top = ledger.begin(
            Entry(
                key=TOP,
                name=ledger.folder.name,
                kind="search",
                settings=plan.recipe.to_json(),
                space=plan.space.model_dump(mode="json", exclude_none=True),
            )
        )
        with _ending(ledger, top):
            if retry_failed:
                retries.reopen_failed(ledger)
            agenda = Agenda(plan, ledger)
            if not agenda.is_done:
                Search(plan, agenda, job.workshop, ledger).run()
            winner = _decide(plan, job)
            summary = job.summary(winner) | {
                "trials": summaries.trial_summaries(ledger, job.run_ids()),
                "best_trial": winner.number,
                "reruns": None if plan.rows else summaries.rerun_summary(ledger, plan, winner),
                "importances": agenda.study and agenda.study.importances(winner.sample.get(SPACE)),
                "spaces": space_summaries(plan, ledger) or None,
            }
            additions, documents = write_documents(plan, ledger, winner, summary)
            summary = conclude(job.courier, ledger, winner, summary | additions, documents)
            top.end("finished")
            ledger.save()
            return job.courier.when_delivered(lambda _: summary)


def _decide(plan: SearchPlan, job: _Job) -> Entry:
    """The winner. Only once it is known is anything scored on the reporting split."""
    ledger, ranking = job.ledger, Ranking(job.ledger, plan.space)
    if not (winner := ranking.winner):
        reason = next((t.error for t in ledger.trials if t.error), "all were stopped early")
        raise DensecueError(f"no trial finished, so no model is registered: {reason}")
    retries.warn_of_failures(ledger)
    storage.require_undamaged(job.workshop.shards.folder)
    ledger.state.winner = winner.number
    reruns = [entry for trial in ranking.candidates for entry in ranking.reruns(trial)]
    trials = (
        ranking.candidates
        if plan.rows
        else [winner, *(t for t in ranking.firsts if t is not winner)]
    )
    score_for_reporting([*trials, *reruns], ledger, job.workshop)
    tidy(ledger, ranking.wanted)
    return winner
