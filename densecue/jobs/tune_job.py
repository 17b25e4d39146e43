"""`tune`: run a search, and register its winner."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from densecue import storage
from densecue.config import catalog
from densecue.data.shards import Shards
from densecue.distributed.cluster import ray_session
from densecue.errors import DensecueError
from densecue.jobs import AnyPath, Result, texts
from densecue.jobs.checks import JobData, Preflight
from densecue.jobs.train_job import SingleRun, planned
from densecue.runs import supervisor
from densecue.runs.identity import Request, given_settings
from densecue.runs.state import TOP, Entry
from densecue.runs.summary import run_summary, trial_summaries
from densecue.search.plan import SPACE, SearchPlan, as_begun, plan_search, search_identity
from densecue.search.ranking import Ranking, rerun_summary, space_summaries

if TYPE_CHECKING:
    from densecue.jobs.lifecycle import OpenJob
    from densecue.search.trial_queue import TrialQueue

logger = logging.getLogger(__name__)

_DEMO_SPACES = ("mccl-demo", "sali4vid-demo")


@catalog.reading_once()
def tune(
    space: str | None,
    settings: Mapping[str, Any],
    output: AnyPath,
    name: str | None = None,
    retry_failed: bool = False,
    verbose: bool = False,
    dry_run: bool = False,
) -> Result:
    """Search a space, given by name or path, or continue its search. None means the demo's two."""
    preflight, checked = Preflight(output, name), []
    for each in [space] if space else _DEMO_SPACES:
        plan = plan_search(each, settings, preflight.profile, preflight.fit_to_start)
        rows = [row.settings for row in plan.rows if not row.missing_files]
        data = preflight.check([plan.trial_recipe(s) for s in rows or plan.first_samples()])
        plan = replace(plan, recipe=data.located(plan.recipe))
        own_name = f"{name}-{plan.name}" if name and not space else name
        given = given_settings("tune_spaces", each, settings)
        request = Request(own_name, plan.name, search_identity(plan, data.whole), given)
        checked.append((plan, data, request))
    if dry_run:
        plans = {"searches": [_planned(plan, data) for plan, data, _ in checked]}
        return Result(plans, texts.dry_run(plans))
    with ray_session(verbose):
        summaries = [_run(*each, retry_failed) for each in checked]
    return Result({"searches": summaries}, texts.searches(summaries, preflight.output))


def _planned(plan: SearchPlan, data: JobData) -> dict[str, Any]:
    space = plan.space.model_dump(mode="json", exclude_none=True, exclude={"settings"})
    search = {"name": plan.name, "search": {k: v for k, v in space.items() if v not in ({}, [])}}
    if plan.parts:
        return search | {"spaces": [_planned(part, data) for part in plan.parts.values()]}
    return search | {"first_trial": planned(plan.trial_recipe(plan.first), data)}


def _run(plan: SearchPlan, data: JobData, request: Request, retry_failed: bool) -> dict[str, Any]:
    # These import Ray, which must first be imported inside `ray_session`, or MLflow or Optuna.
    from densecue.distributed.resources import allocate, live_nodes
    from densecue.jobs.lifecycle import ending, open_job
    from densecue.jobs.table_job import grid_table
    from densecue.search.documents import write_documents
    from densecue.search.trial_queue import STUDY_FILE, TrialQueue

    allocation = allocate(plan.recipe.resources, live_nodes(), plan.runs_per_gpu, plan.useful_runs)
    with open_job(plan.recipe, data, allocation, request) as job:
        state = job.state
        selecting = job.context.shards.split(plan.recipe.validation.selection_split)
        plan = as_begun(plan, state).for_tuning_split(selecting["videos"])
        name, settings = state.folder.name, plan.recipe.to_json()
        space = plan.space.model_dump(mode="json", exclude_none=True)
        top = state.begin(Entry(key=TOP, name=name, kind="search", settings=settings, space=space))
        with ending(state, top):
            if retry_failed:
                supervisor.reopen_failed(state)
            queue = TrialQueue(plan, state)
            if not queue.is_done:
                _search(plan, queue, job)
            winner = _decide(plan, job)
            if queue.study:
                storage.publish(state.folder / STUDY_FILE)
            refit = _refit(plan, job, winner, data.whole)
            summary = job.summary(winner, refit) | {
                "refit": refit and run_summary(state, refit, job.run_ids()),
                "trials": trial_summaries(state, job.run_ids()),
                "best_trial": winner.number,
                "reruns": None if plan.rows else rerun_summary(state, plan, winner),
                "importances": queue.study and queue.study.importances(winner.sample.get(SPACE)),
                "spaces": space_summaries(plan, state) or None,
                "failed": supervisor.failed_runs(state),
            }
            summary["winner"], documents = write_documents(plan, state, winner, summary)
            table = grid_table(plan, state, job.context.shards) if plan.rows else None
            for suffix, text in table.files().items() if table else ():
                documents.append(state.folder / f"table{suffix}")
                storage.write(documents[-1], text)
            summary["table"] = table and table.rows
            summary = job.conclude(refit or winner, summary, documents)
            top.end("finished")
            state.save()
            return job.uploader.when_delivered(lambda _: summary)


def _search(plan: SearchPlan, queue: TrialQueue, job: OpenJob) -> None:
    from densecue.distributed.tuner import Pruner, run_trials

    space, room = plan.space, job.context.allocation.concurrent_runs
    concurrent = min(space.max_concurrent or room, room)
    limits = {"trials": space.trials, "hours": space.hours}
    budget = " or ".join(f"{limit:g} {unit}" for unit, limit in limits.items() if limit)
    budget = f"{len(space.rows)} rows" if space.rows else budget
    line = "Searching %s: %s, up to %d at a time, each on %s"
    logger.info(line, plan.name, budget, concurrent, job.context.allocation)
    queue.show_progress()
    run_trials(queue, job.context, job.state, concurrent, Pruner(plan, job.state))


def _decide(plan: SearchPlan, job: OpenJob) -> Entry:
    """The winner. Only once it is known is anything scored on the reporting split."""
    state, ranking = job.state, Ranking(job.state, plan.space)
    if not (winner := ranking.winner):
        reason = next((t.error for t in state.trials if t.error), "all were stopped early")
        raise DensecueError(f"no trial finished, so no model is registered: {reason}")
    storage.require_undamaged(job.context.shards.folder)
    state.stored.winner = winner.number
    reruns = [entry for trial in ranking.candidates for entry in ranking.reruns(trial)]
    firsts = [trial for trial in ranking.firsts if trial is not winner]
    trials = ranking.candidates if plan.rows else [winner, *firsts]
    job.score_for_reporting([*trials, *reruns])
    for trial in state.trials:
        # Its workers may have saved another epoch in the moments before they were stopped.
        if trial.status == "pruned":
            trial.is_tidy = False
    supervisor.tidy(state, ranking.wanted)
    return winner


def _refit(plan: SearchPlan, job: OpenJob, winner: Entry, whole: Shards) -> Entry | None:
    """The winner trained on the tuning videos too, if its space asks for that."""
    from densecue.distributed.tuner import run_trials

    state = job.state
    if not (recipe := plan.refit_recipe(winner.sample, state.open_bundle(winner))):
        return None
    key, name, settings = f"{winner.key}-refit", f"{winner.name} refit", recipe.to_json()
    fresh = Entry(key=key, name=name, kind="refit", settings=settings, number=winner.number)
    entry = state.entries.get(key, fresh)
    if entry.status != "finished" or not entry.has_bundle:
        if not entry.has_bundle:
            supervisor.start_over(state, entry)
        logger.info("Training %s again, on all training videos", winner.name)
        entry = state.begin(entry)
        run_trials(SingleRun(recipe, entry, state), replace(job.context, shards=whole), state)
    job.score_for_reporting([entry])
    supervisor.tidy(state, Ranking(state, plan.space).wanted)
    return entry
