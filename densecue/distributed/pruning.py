"""Tune's ASHA, with its rungs filled from the state, so that a continued search prunes alike."""

from dataclasses import asdict
from types import SimpleNamespace
from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler

from densecue.runs.state import JobState
from densecue.search.plan import SearchPlan

EPOCH = "epoch"
OBJECTIVE = "best_objective"
"""The best so far, not the latest: that is the score of the bundle which a trial keeps."""


class Pruner(FIFOScheduler):
    def __init__(self, plan: SearchPlan, state: JobState) -> None:
        super().__init__()
        self._state, pruning, epochs = state, plan.space.pruning, plan.most_epochs
        self._asha: Any = None
        # Rows are all wanted in full, and two families' epochs do not compare.
        if pruning.enabled and not (plan.rows or plan.parts) and pruning.grace_epochs < epochs:
            self._asha = ASHAScheduler(
                EPOCH, OBJECTIVE, "max", epochs, pruning.grace_epochs, pruning.factor
            )
            for trial in state.trials:
                recipe = trial.recipe
                # An interrupted trial's last epoch may not have been judged. It will come again.
                for report in trial.reports if trial.is_over else trial.reports[:-1]:
                    if recipe.validates(report.epoch):
                        self._judge(trial.key, asdict(report))

    def __getstate__(self) -> dict[str, Any]:
        # Tune pickles its parts with the experiment. Our state is the state.
        return {}

    def _judge(self, key: str, result: dict[str, Any]) -> str:
        # Tune's own ids change with every start.
        trial = SimpleNamespace(trial_id=key)
        self._asha.on_trial_add(None, trial)
        return str(self._asha.on_trial_result(None, trial, result))

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        entry = self._state.entries[trial.config["key"]]
        if self._asha is None or entry.kind != "trial" or EPOCH not in result:
            return self.CONTINUE
        if not entry.recipe.validates(result[EPOCH]):
            return self.CONTINUE
        # A resumed trial reports its earlier epochs again, and those have been judged.
        if result[EPOCH] < len(entry.reports):
            return self.CONTINUE
        verdict = self._judge(entry.key, result)
        # The first trial is what the winner is held against, so it must finish.
        must_finish = entry.number == 0 or result[EPOCH] == entry.recipe.train.last_epoch
        return self.CONTINUE if must_finish else verdict

    def on_trial_complete(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> None:
        self.on_trial_result(tune_controller, trial, result)
