"""Optuna's TPE as Tune's searcher."""

import json
from pathlib import Path
from typing import Any

import optuna
from optuna import distributions
from optuna.storages.journal import JournalFileBackend, JournalStorage
from ray.tune.search.optuna import OptunaSearch

from densecue.config.space import Parameter
from densecue.distributed.trial import OBJECTIVE
from densecue.errors import InputError
from densecue.families import stages
from densecue.families.trials import SearchPlan

STUDY_FILE = "optuna.journal"


def _distribution(parameter: Parameter) -> distributions.BaseDistribution:
    if parameter.choices is not None:
        return distributions.CategoricalDistribution(parameter.choices)
    kind = distributions.IntDistribution if parameter.integer else distributions.FloatDistribution
    low, high = parameter.extremes
    return kind(low, high, log=parameter.log)


class Sampler(OptunaSearch):
    """Numbers the trials, says how each was chosen, and tells Optuna which were pruned."""

    def __init__(self, plan: SearchPlan, folder: Path) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        space = plan.space
        super().__init__(
            {name: _distribution(parameter) for name, parameter in space.parameters.items()},
            metric=OBJECTIVE,
            mode="max",
            points_to_evaluate=[plan.first],
            sampler=optuna.samplers.TPESampler(
                n_startup_trials=space.random_trials, seed=space.seed
            ),
            study_name=folder.name,
            storage=JournalStorage(JournalFileBackend(str(folder / STUDY_FILE))),
        )
        self._plan = plan
        self._suggested = self._scored = 0

    def suggest(self, trial_id: str) -> dict[str, Any]:
        origin = "tpe" if self._scored >= self._plan.space.random_trials else "random"
        sample = super().suggest(trial_id) or {}
        config = {
            "number": self._suggested,
            "origin": origin if self._suggested else "first",
            "sample": sample,
        }
        # Resolved here: the names in a recipe are relative to the driver's working directory.
        try:
            chain = stages(self._plan.trial_recipe(sample))
            config["stages"] = json.dumps([recipe.to_json() for recipe in chain])
        except InputError as error:
            # Values that are valid alone may clash. That trial fails, and says how.
            config["problem"] = str(error)
        self._suggested += 1
        return config

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        self._scored += not error
        # Without a result Optuna records a pruned trial, and ranks it below those that finished.
        finished = result is not None and result["is_last_epoch"] and not error
        super().on_trial_complete(trial_id, result if finished else None, error)
