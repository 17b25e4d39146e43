"""Run a job's trials under Ray Tune, prune them with ASHA, and record their results."""

import json
import pickle
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Protocol

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from densecue.config.recipe import Recipe
from densecue.distributed.cluster import environment
from densecue.distributed.mailbox import start_mailboxes
from densecue.distributed.resources import on_node
from densecue.distributed.tasks import our_error, warm_up_scoring
from densecue.distributed.trial import MESSAGE, TrialContext, run_trial
from densecue.errors import DensecueError, InputError
from densecue.families import stages
from densecue.runs.state import TOP, Entry, JobState
from densecue.runs.supervisor import Recorder, Restarts
from densecue.search.plan import SearchPlan
from densecue.training.job import EpochReport, is_complete

_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
}
_EPOCH = "epoch"
_OBJECTIVE = "best_objective"
"""The best so far, not the latest: that is the score of the bundle which a trial keeps."""


class Trials(Protocol):
    """The runs of a job: a search's, or the one of `train`."""

    @property
    def is_done(self) -> bool: ...

    def start_next(self) -> Entry | None:
        """An interrupted run comes again. None if nothing can start yet."""

    def recipe(self, entry: Entry) -> Recipe: ...

    def stops_job(self, entry: Entry, error: DensecueError) -> bool: ...

    def tell(self, entry: Entry, error: DensecueError | None) -> None:
        """Learn that a run is over."""


def run_trials(
    trials: Trials,
    context: TrialContext,
    state: JobState,
    concurrent: int = 1,
    scheduler: TrialScheduler | None = None,
) -> None:
    context, allocation = replace(context, mailboxes=start_mailboxes(on_node())), context.allocation
    restarts = Restarts(allocation.gpus, concurrent, allocation.runs_on_whole_gpus)
    # A task with a GPU gets a new process, and a job with no tuning split is scored as it trains.
    if not allocation.gpus and state.entries[TOP].recipe.validation.tuning_share:
        warm_up_scoring()
    # A trial's own process only waits, so it takes no CPU. It stays beside the driver.
    beside_driver = tune.PlacementGroupFactory([{f"node:{ray.util.get_node_ip_address()}": 0.001}])
    # Tune pickles what it is given, so no closure may hold the state and its claim.
    name = state.folder.name
    # Tune stores nothing that is needed later: the job's state has it all.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        environment(_TUNE_ENVIRONMENT | {"TUNE_MAX_PENDING_TRIALS_PG": str(concurrent)}),
    ):
        trial_function = tune.with_parameters(run_trial, context=context)
        tuner = tune.Tuner(
            tune.with_resources(trial_function, beside_driver),
            tune_config=tune.TuneConfig(
                search_alg=_Suggestions(trials, restarts),
                scheduler=scheduler,
                num_samples=-1,
                max_concurrent_trials=concurrent,
                reuse_actors=True,
                trial_name_creator=lambda trial: trial.config["key"] or name,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=name,
                storage_path=scratch,
                callbacks=[_Recording(trials, state, restarts)],
                verbose=0,
            ),
        )
        try:
            tuner.fit()
        except tune.TuneError as error:
            raise _cause_of(error) from None
        finally:
            ray.kill(context.mailboxes)


class _Unsaved:
    """Tune pickles its parts with the experiment. Ours hold the job's state, which saves itself."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Suggestions(_Unsaved, Searcher):
    """The job's next run, as Tune's configuration.

    Not `OptunaSearch`, which can neither take up an interrupted trial nor add the reruns.
    """

    def __init__(self, trials: Trials, restarts: Restarts) -> None:
        super().__init__()
        self._trials, self._restarts, self._running = trials, restarts, set[str]()

    def save(self, checkpoint_path: str) -> None:
        pass

    def suggest(self, trial_id: str) -> Any:
        if len(self._running) >= self._restarts.concurrent:
            return None
        entry = self._trials.start_next()
        if entry is None:
            # A trial that is still running may be lost, and must then be suggested again.
            return Searcher.FINISHED if self._trials.is_done and not self._running else None
        self._running.add(trial_id)
        # Resolved here: the names in a recipe are relative to the driver's working directory.
        try:
            chain = stages(self._trials.recipe(entry))
        except InputError as error:
            return {"key": entry.key, "problem": str(error), "gpus": 0, "restarts": 0}
        return {
            "key": entry.key,
            "stages": json.dumps([recipe.to_json() for recipe in chain]),
            "gpus": self._restarts.gpus,
            "restarts": chain[-1].resources.restarts,
        }

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self._running.discard(trial_id)


class _Recording(_Unsaved, tune.Callback):
    """Tune calls these methods in the driver, which alone writes the job's state."""

    def __init__(self, trials: Trials, state: JobState, restarts: Restarts) -> None:
        self._trials, self._state, self._restarts = trials, state, restarts
        self._said: set[str] = set()
        self._recorders: dict[str, Recorder] = {}
        self._fatal: Exception | None = None

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        message = result.get(MESSAGE) or EpochReport(
            **{field.name: result[field.name] for field in fields(EpochReport)}
        )
        if isinstance(message, EpochReport):
            self._restarts.note_epoch(trial.config["key"], message.ended)
        with self._stopping_on_error():
            self._recorder(trial).record(message)

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        with self._stopping_on_error():
            self._end(trial, None)

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        with self._stopping_on_error():
            error = our_error(_raised_by(trial), "the trial", self._state.folder)
            self._end(trial, error)

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        if self._fatal:
            raise self._fatal

    @contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        """Raised at once, an error would be taken by Tune for the trial's own."""
        try:
            yield
        except (DensecueError, OSError) as error:
            self._fatal = self._fatal or error

    def _recorder(self, trial: Trial) -> Recorder:
        entry = self._state.entries[trial.config["key"]]
        return self._recorders.setdefault(trial.trial_id, Recorder(self._state, entry, self._said))

    def _end(self, trial: Trial, error: DensecueError | None) -> None:
        recorder = self._recorder(trial)
        entry = recorder.entry
        if self._fatal:
            return
        if error:
            error = self._restarts.judge(
                entry, error, trial.config["gpus"], trial.config["restarts"]
            )
            if error is None:
                recorder.end("interrupted")
                return
        if error and self._trials.stops_job(entry, error):
            raise error
        if error:
            recorder.end("failed", str(error))
        else:
            is_whole = is_complete(entry.recipe, entry.reports)
            recorder.end("finished" if is_whole else "pruned")
        self._trials.tell(entry, error)


def _raised_by(trial: Trial) -> Exception:
    """From Tune's local files. `get_pickled_error` reads a copy that is made only now and then."""
    if trial.pickled_error_file:
        raised: Exception = pickle.loads(Path(trial.pickled_error_file).read_bytes())
        return raised
    return tune.TuneError(Path(trial.error_file).read_text() if trial.error_file else "")


def _cause_of(error: tune.TuneError) -> BaseException:
    """Tune wraps whatever our own parts raise."""
    cause: BaseException | None = error
    while isinstance(cause, tune.TuneError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, DensecueError | OSError):
        return cause
    return DensecueError(f"Ray Tune failed: {error}")


class Pruner(_Unsaved, FIFOScheduler):
    """ASHA, with its rungs filled again from the job's state at each start."""

    def __init__(self, plan: SearchPlan, state: JobState) -> None:
        super().__init__()
        self._state, pruning, epochs = state, plan.space.pruning, plan.most_epochs
        self._asha: Any = None
        # Rows are all wanted in full, and two families' epochs do not compare.
        if pruning.enabled and not (plan.rows or plan.parts) and pruning.grace_epochs < epochs:
            self._asha = ASHAScheduler(
                _EPOCH, _OBJECTIVE, "max", epochs, pruning.grace_epochs, pruning.factor
            )
            for trial in state.trials:
                recipe = trial.recipe
                # An interrupted trial's last epoch may not have been judged. It will come again.
                for report in trial.reports if trial.is_over else trial.reports[:-1]:
                    if recipe.validates(report.epoch):
                        self._judge(trial.key, asdict(report))

    def _judge(self, key: str, result: dict[str, Any]) -> str:
        # Tune's own ids change with every start.
        trial = SimpleNamespace(trial_id=key)
        self._asha.on_trial_add(None, trial)
        return str(self._asha.on_trial_result(None, trial, result))

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        entry = self._state.entries[trial.config["key"]]
        if self._asha is None or entry.kind != "trial" or _EPOCH not in result:
            return self.CONTINUE
        if not entry.recipe.validates(result[_EPOCH]):
            return self.CONTINUE
        # A resumed trial reports its earlier epochs again, and those have been judged.
        if result[_EPOCH] < len(entry.reports):
            return self.CONTINUE
        verdict = self._judge(entry.key, result)
        # The first trial is what the winner is held against, so it must finish.
        must_finish = entry.number == 0 or result[_EPOCH] == entry.recipe.train.last_epoch
        return self.CONTINUE if must_finish else verdict

    def on_trial_complete(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> None:
        self.on_trial_result(tune_controller, trial, result)
