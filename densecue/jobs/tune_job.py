"""Run a search, and register its winner."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from densecue import storage
from densecue.config.recipe import Recipe
from densecue.data.shards import Shards
from densecue.distributed.pruning import Pruner
from densecue.distributed.resources import allocate, live_nodes
from densecue.distributed.tuner import run_trials
from densecue.errors import DensecueError
from densecue.jobs.conclusion import conclude
from densecue.jobs.lifecycle import OpenJob, ending, open_job, with_data
from densecue.jobs.reporting import score_for_reporting
from densecue.runs import retries
from densecue.runs.ledger import TOP, Entry
from densecue.runs.retention import tidy
from densecue.search.documents import write_documents
from densecue.search.first_release import as_begun
from densecue.search.outcome import rerun_summary, trial_summaries
from densecue.search.plan import SPACE, SearchPlan
from densecue.search.portfolio import space_summaries
from densecue.search.ranking import Ranking
from densecue.search.space_identity import search_identity
from densecue.search.trial_queue import TrialQueue

logger = logging.getLogger(__name__)


def tune(
    plan: SearchPlan, output: Path, name: str | None, retry_failed: bool = False
) -> dict[str, Any]:
    def identify(form: SearchPlan, recipe: Recipe, shards: Shards) -> dict[str, Any]:
        return search_identity(replace(form, recipe=recipe), shards)

    allocation = allocate(plan.recipe.resources, live_nodes(), plan.runs_per_gpu, plan.useful_runs)
    plan = as_begun(plan, output, name, lambda p: identify(p, *with_data(p.recipe, output)))
    with open_job(plan.recipe, allocation, output, name, plan.name, partial(identify, plan)) as job:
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
        with ending(ledger, top):
            if retry_failed:
                retries.reopen_failed(ledger)
            queue = TrialQueue(plan, ledger)
            if not queue.is_done:
                _search(plan, queue, job)
            winner = _decide(plan, job)
            summary = job.summary(winner) | {
                "trials": trial_summaries(ledger, job.run_ids()),
                "best_trial": winner.number,
                "reruns": None if plan.rows else rerun_summary(ledger, plan, winner),
                "importances": queue.study and queue.study.importances(winner.sample.get(SPACE)),
                "spaces": space_summaries(plan, ledger) or None,
            }
            additions, documents = write_documents(plan, ledger, winner, summary)
            summary = conclude(job.uploader, ledger, winner, summary | additions, documents)
            top.end("finished")
            ledger.save()
            return job.uploader.when_delivered(lambda _: summary)


def _search(plan: SearchPlan, queue: TrialQueue, job: OpenJob) -> None:
    space, room = plan.space, job.context.allocation.concurrent_runs
    concurrent = min(space.max_concurrent or room, room)
    budget = [f"{space.trials} trials"] * bool(space.trials)
    budget += [f"{space.hours:g} hours"] if space.hours else []
    logger.info(
        "Searching %s: %s, up to %d at a time, each on %s",
        plan.name,
        f"{len(space.rows)} rows" if space.rows else " or ".join(budget),
        *(concurrent, job.context.allocation),
    )
    queue.show_progress()
    run_trials(queue, job.context, job.ledger, concurrent, Pruner(plan, job.ledger))


def _decide(plan: SearchPlan, job: OpenJob) -> Entry:
    """The winner. Only once it is known is anything scored on the reporting split."""
    ledger, ranking = job.ledger, Ranking(job.ledger, plan.space)
    if not (winner := ranking.winner):
        reason = next((t.error for t in ledger.trials if t.error), "all were stopped early")
        raise DensecueError(f"no trial finished, so no model is registered: {reason}")
    retries.warn_of_failures(ledger)
    storage.require_undamaged(job.context.shards.folder)
    ledger.state.winner = winner.number
    reruns = [entry for trial in ranking.candidates for entry in ranking.reruns(trial)]
    trials = (
        ranking.candidates
        if plan.rows
        else [winner, *(t for t in ranking.firsts if t is not winner)]
    )
    score_for_reporting([*trials, *reruns], ledger, job.context)
    for trial in ledger.trials:
        # Its workers may have saved another epoch in the moments before they were stopped.
        if trial.status == "pruned":
            trial.is_tidy = False
    tidy(ledger, ranking.wanted)
    return winner
