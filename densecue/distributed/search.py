"""Run a search's agenda under Ray Tune, and record each trial in the ledger."""

import json
import logging
import os
import tempfile
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.search import Searcher

from densecue.distributed.agenda import Agenda
from densecue.distributed.journal import Journal
from densecue.distributed.pruning import Pruner
from densecue.distributed.stages import Workshop
from densecue.distributed.trial import Trial
from densecue.errors import CrashError, DensecueError, HaltError, InputError
from densecue.families import stages
from densecue.families.trials import SearchPlan
from densecue.results.ledger import Ledger
from densecue.results.ranking import Ranking
from densecue.results.retention import tidy
from densecue.results.retries import halt_if_failing_alike

logger = logging.getLogger(__name__)


class _Suggestions(Searcher):
    """Optuna's samples, and whatever else the agenda holds, as Tune's configurations."""

    def __init__(self, agenda: Agenda) -> None:
        super().__init__()
        self._agenda = agenda

    def __getstate__(self) -> dict[str, Any]:
        # Tune pickles its parts with the experiment. Our state is the ledger.
        return {}

    def save(self, checkpoint_path: str) -> None:
        pass

    def suggest(self, trial_id: str) -> Any:
        entry = self._agenda.start_next()
        if entry is None:
            return Searcher.FINISHED if self._agenda.is_done else None
        # Resolved here: the names in a recipe are relative to the driver's working directory.
        try:
            chain = stages(self._agenda.recipe(entry))
        except InputError as error:
            return {"key": entry.key, "problem": str(error)}
        return {"key": entry.key, "stages": json.dumps([recipe.to_json() for recipe in chain])}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass


class Search(tune.Callback):
    """Tune calls the `on_` methods in the driver, which alone writes to the ledger."""

    def __init__(
        self, plan: SearchPlan, agenda: Agenda, workshop: Workshop, ledger: Ledger
    ) -> None:
        self._plan, self._agenda, self._workshop, self._ledger = plan, agenda, workshop, ledger
        self._said: set[str] = set()
        self._journals: dict[str, Journal] = {}
        self._errors: dict[str, DensecueError] = {}
        self._outcomes: list[DensecueError | None] = []
        self._fatal: Exception | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def run(self) -> None:
        space, room = self._plan.space, self._workshop.allocation.concurrent_runs
        concurrent = min(space.max_concurrent or room, room)
        budget = [f"{space.trials} trials"] * bool(space.trials)
        budget += [f"{space.hours:g} hours"] if space.hours else []
        logger.info(
            "Searching %s: %s, up to %d at a time, each on %s",
            self._plan.name,
            f"{len(space.rows)} rows" if space.rows else " or ".join(budget),
            *(concurrent, self._workshop.allocation),
        )
        os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"
        os.environ["TUNE_DISABLE_SIGINT_HANDLER"] = "1"
        os.environ["RAY_AIR_NEW_OUTPUT"] = "0"
        os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(concurrent)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            try:
                self._tuner(concurrent, scratch).fit()
            except tune.TuneError as error:
                raise _cause_of(error) from None

    def _tuner(self, concurrent: int, scratch: str) -> tune.Tuner:
        shared = {"workshop": self._workshop, "folder": self._ledger.folder}
        # A trial's own actor only waits, so it takes no CPU. It stays beside the driver.
        beside_driver = {f"node:{ray.util.get_node_ip_address()}": 0.001}
        return tune.Tuner(
            tune.with_resources(
                tune.with_parameters(Trial, **shared), tune.PlacementGroupFactory([beside_driver])
            ),
            tune_config=tune.TuneConfig(
                search_alg=_Suggestions(self._agenda),
                scheduler=Pruner(self._plan, self._ledger),
                num_samples=-1,
                max_concurrent_trials=concurrent,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="ray-tune",
                storage_path=scratch,
                callbacks=[self],
                verbose=0,
                failure_config=tune.FailureConfig(self._plan.recipe.resources.restarts),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )

    def _journal(self, key: str) -> Journal:
        if key not in self._journals:
            self._journals[key] = Journal(self._ledger, self._ledger.state.entries[key], self._said)
        return self._journals[key]

    def _deliver(self) -> None:
        for key, message in self._workshop.mailbox.drain(str(self._ledger.folder)):
            if isinstance(message, DensecueError):
                self._errors[key] = message
            else:
                self._journal(key).record(message)

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        if self._fatal:
            raise self._fatal
        self._deliver()

    def on_trial_recover(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any
    ) -> None:
        # The new process tells its story from the start, perhaps without an earlier stage.
        self._deliver()
        self._journals.pop(trial.config["key"], None)

    def on_trial_error(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any
    ) -> None:
        lost = CrashError("the trial's process kept dying; --verbose shows Ray's logs")
        self._errors[trial.config["key"]] = lost
        self.on_trial_complete(iteration, trials, trial)

    def on_trial_complete(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any
    ) -> None:
        try:
            self._end(trial.config["key"])
        except (DensecueError, OSError) as error:
            # Raised from here, Tune would take it for the trial's fault and start the trial again.
            self._fatal = self._fatal or error

    def _end(self, key: str) -> None:
        self._deliver()
        journal = self._journal(key)
        entry, error = journal.entry, self._errors.get(key)
        # If the recipe's own values are wrong, every other trial would fail the same way.
        is_recipes_fault = isinstance(error, InputError) and entry.key == "trial-000"
        if error and (is_recipes_fault or isinstance(error, HaltError)):
            raise error
        if error:
            journal.end("failed", str(error))
            logger.info("%s: failed: %s", entry.name, str(error).splitlines()[0])
        else:
            is_whole = len(entry.reports) == entry.recipe.train.last_epoch
            journal.end("finished" if is_whole else "pruned")
            logger.info("%s: %s", entry.name, entry.status)
        if self._agenda.study and entry.kind == "trial":
            self._agenda.study.tell(entry)
        tidy(self._ledger, Ranking(self._ledger, self._plan.space).wanted)
        self._outcomes.append(error)
        if error:
            halt_if_failing_alike(self._ledger, self._outcomes)


def _cause_of(error: tune.TuneError) -> BaseException:
    """Tune wraps whatever our own parts raise."""
    cause: BaseException | None = error
    while isinstance(cause, tune.TuneError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, DensecueError | OSError):
        return cause
    return DensecueError(f"Ray Tune failed: {error}")
