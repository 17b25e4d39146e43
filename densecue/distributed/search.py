"""Run a search's trials under Ray Tune, and keep a journal of each."""

import json
import logging
import os
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler, TrialScheduler

from densecue.distributed.journal import Journal
from densecue.distributed.sampler import Sampler
from densecue.distributed.stages import Workshop
from densecue.distributed.trial import OBJECTIVE, Trial, trial_folder, trial_stages
from densecue.errors import DensecueError, InputError
from densecue.families.trials import SearchPlan
from densecue.tracking.runs import Run, Tracker

logger = logging.getLogger(__name__)

# A trial's own actor only waits, so it takes no CPU. It stays on the head, beside the driver.
_TRIAL_ACTOR = {"node:__internal_head__": 0.001}


class Search(tune.Callback):
    """Tune calls the `on_` methods in the driver, which alone writes to MLflow."""

    def __init__(
        self, plan: SearchPlan, workshop: Workshop, folder: Path, tracker: Tracker, parent: Run
    ) -> None:
        self._plan, self._workshop, self._folder = plan, workshop, folder
        self._tracker, self._parent = tracker, parent
        self._said: set[str] = set()
        self._fatal: DensecueError | None = None
        self.configs: dict[int, dict[str, Any]] = {}
        self.journals: dict[int, Journal] = {}
        self.errors: dict[int, DensecueError] = {}

    def __getstate__(self) -> dict[str, Any]:
        # Tune pickles its callbacks with the experiment. This one's state is in MLflow.
        return {}

    def run(self) -> None:
        space = self._plan.space
        concurrent = min(
            space.max_concurrent or space.trials, self._workshop.allocation.concurrent_runs
        )
        logger.info(
            "Searching %s: %d trials, %d at a time, each on %s",
            *(self._plan.name, space.trials, concurrent, self._workshop.allocation),
        )
        os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"
        os.environ["TUNE_DISABLE_SIGINT_HANDLER"] = "1"
        os.environ["RAY_AIR_NEW_OUTPUT"] = "0"
        os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(concurrent)
        shared = {"workshop": self._workshop, "folder": self._folder}
        tuner = tune.Tuner(
            tune.with_resources(
                tune.with_parameters(Trial, **shared), tune.PlacementGroupFactory([_TRIAL_ACTOR])
            ),
            tune_config=tune.TuneConfig(
                search_alg=Sampler(self._plan, self._folder),
                scheduler=self._scheduler(),
                num_samples=space.trials,
                max_concurrent_trials=concurrent,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="ray-tune",
                storage_path=str(self._folder),
                callbacks=[self],
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )
        try:
            tuner.fit()
        except tune.TuneError as error:
            # Tune turns whatever a callback raises into the text of a traceback.
            raise self._fatal or DensecueError(f"Ray Tune failed: {error}") from None
        finally:
            for journal in self.journals.values():
                journal.end("interrupted")

    def _scheduler(self) -> TrialScheduler:
        pruning, epochs = self._plan.space.pruning, self._plan.most_epochs
        if not pruning.enabled or pruning.grace_epochs >= epochs:
            return FIFOScheduler()
        return ASHAScheduler(
            metric=OBJECTIVE,
            mode="max",
            max_t=epochs,
            grace_period=pruning.grace_epochs,
            reduction_factor=pruning.factor,
        )

    def _journal(self, trial: TuneTrial) -> Journal:
        number, sample = trial.config["number"], trial.config["sample"]
        if number not in self.journals:
            is_valid = "stages" in trial.config
            recipe = trial_stages(trial.config)[-1] if is_valid else self._plan.recipe
            self.configs[number] = trial.config
            self.journals[number] = Journal(
                f"trial {number}",
                recipe,
                trial_folder(self._folder, number),
                self._tracker,
                self._workshop.shards,
                self._parent,
                self._said,
            )
            self.journals[number].run.tag("chosen_by", trial.config["origin"])
            self.journals[number].run.tag("sample", json.dumps(sample))
        return self.journals[number]

    def _deliver(self, trials: list[TuneTrial]) -> None:
        by_number = {trial.config["number"]: trial for trial in trials}
        for number, message in self._workshop.mailbox.drain(str(self._folder)):
            if isinstance(message, DensecueError):
                self.errors[number] = message
            else:
                self._journal(by_number[number]).record(message)

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        self._deliver(trials)

    def on_trial_complete(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any
    ) -> None:
        self._deliver(trials)
        journal = self._journal(trial)
        finished = len(journal.reports) == journal.recipe.train.epochs
        journal.end("finished" if finished else "pruned")
        logger.info("%s: %s", journal.name, journal.status)

    def on_trial_error(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any
    ) -> None:
        self._deliver(trials)
        unexplained = DensecueError("the trial's process died; --verbose shows Ray's logs")
        error = self.errors.setdefault(trial.config["number"], unexplained)
        journal = self._journal(trial)
        journal.end("failed", str(error))
        if trial.config["origin"] == "first" and isinstance(error, InputError):
            # The recipe's own values are wrong, so every other trial would fail the same way.
            self._fatal = error
            raise error
        logger.info("%s: failed: %s", journal.name, str(error).splitlines()[0])
