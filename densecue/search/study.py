"""Optuna's study of a search: TPE's suggestions, importances, and a file for optuna-dashboard."""

import math
import warnings
from datetime import datetime
from typing import Any

import optuna
from optuna import distributions
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from densecue.config.space import Parameter
from densecue.runs.state import Entry, JobState
from densecue.search.plan import SPACE, SearchPlan
from densecue.search.portfolio import trials_of
from densecue.training.order import derived_seed

STUDY_FILE = "optuna.journal"
_STATES = {"finished": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}
_FEWEST_FOR_IMPORTANCES = 3


def _distribution(parameter: Parameter) -> distributions.BaseDistribution:
    if parameter.choices is not None:
        return distributions.CategoricalDistribution(parameter.choices)
    kind = distributions.IntDistribution if parameter.integer else distributions.FloatDistribution
    low, high = parameter.extremes
    return kind(low, high, log=parameter.log)


def _parameters(sample: dict[str, Any]) -> dict[str, Any]:
    """Optuna's names. Two spaces may search one setting over different values."""
    if SPACE not in sample:
        return sample
    return {name if name == SPACE else f"{sample[SPACE]}/{name}": v for name, v in sample.items()}


class Study:
    """Written afresh from the state at each start, so that no crash can leave the two at odds."""

    def __init__(self, plan: SearchPlan, state: JobState) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._plan, self._state, self._file = plan, state, state.folder / STUDY_FILE
        self._open: dict[int, optuna.Trial] = {}
        state.folder.mkdir(exist_ok=True)
        for stale in (self._file, self._file.with_name(f"{STUDY_FILE}.lock")):
            stale.unlink(missing_ok=True)
        self._study = optuna.create_study(
            storage=JournalStorage(JournalFileBackend(str(self._file))),
            study_name=state.folder.name,
            direction="maximize",
        )
        for trial in state.trials:
            if trial.is_over:
                self._study.add_trial(self._frozen(trial))
            else:
                self._study.enqueue_trial(_parameters(trial.sample))
                self._open[trial.number] = self._study.ask(self._space(trial.sample.get(SPACE)))

    def _space(self, part: str | None) -> dict[str, distributions.BaseDistribution]:
        if part is None:
            return {name: _distribution(p) for name, p in self._plan.space.parameters.items()}
        own = self._plan.parts[part].space.parameters
        return {
            SPACE: distributions.CategoricalDistribution(list(self._plan.parts)),
            **{f"{part}/{name}": _distribution(p) for name, p in own.items()},
        }

    def _frozen(self, trial: Entry) -> optuna.trial.FrozenTrial:
        frozen = optuna.trial.create_trial(
            state=_STATES[trial.status],
            value=None if trial.status == "failed" else trial.objective,
            params=_parameters(trial.sample),
            distributions=self._space(trial.sample.get(SPACE)),
            intermediate_values={report.epoch: report.best_objective for report in trial.reports},
        )
        frozen.datetime_start = datetime.fromtimestamp(trial.started)
        frozen.datetime_complete = datetime.fromtimestamp(max(trial.ended or 0, trial.started))
        return frozen

    def ask(self, part: str | None = None) -> tuple[str, dict[str, Any]]:
        """How the next trial was chosen, and its sample. Of several spaces, `part` names one."""
        plan, number = self._plan.parts[part] if part else self._plan, len(self._state.trials)
        earlier = self._trials_of(part)
        fixed = ({SPACE: part} if part else {}) | ({} if earlier else plan.first)
        if fixed:
            self._study.enqueue_trial(_parameters(fixed))
        scored = sum(trial.status in ("finished", "pruned") for trial in earlier)
        is_informed = scored >= plan.space.random_trials
        # A seed for each trial: a continued search then draws what an unbroken one would.
        self._study.sampler = optuna.samplers.TPESampler(
            n_startup_trials=plan.space.random_trials if is_informed else number + 1,
            seed=derived_seed(self._plan.space.seed, number),
        )
        asked = self._open[number] = self._study.ask(self._space(part))
        origin = "first" if not earlier else "tpe" if is_informed else "random"
        return origin, {name.removeprefix(f"{part}/"): v for name, v in asked.params.items()}

    def _trials_of(self, part: str | None) -> list[Entry]:
        return trials_of(self._state, part) if part else self._state.trials

    def tell(self, trial: Entry) -> None:
        asked = self._open.pop(trial.number)
        for report in trial.reports:
            asked.report(report.best_objective, report.epoch)
        value = trial.objective if trial.status == "finished" else None
        self._study.tell(asked, value, _STATES[trial.status])

    def importances(self, part: str | None = None) -> dict[str, float] | None:
        """By PED-ANOVA, which needs only ranks. So pruned trials count too, below the finished."""
        scored = [t for t in self._trials_of(part) if t.status in ("finished", "pruned")]
        if len(scored) < _FEWEST_FOR_IMPORTANCES:
            return None
        scored.sort(key=_merit)
        ranked = optuna.create_study(direction="maximize")
        space = {name: d for name, d in self._space(part).items() if name != SPACE}
        for rank, trial in enumerate(scored):
            values = {name: v for name, v in _parameters(trial.sample).items() if name != SPACE}
            ranked.add_trial(
                optuna.trial.create_trial(value=rank, params=values, distributions=space)
            )
        with warnings.catch_warnings(action="ignore"):
            evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
            found = optuna.importance.get_param_importances(ranked, evaluator=evaluator)
        return {name.removeprefix(f"{part}/"): float(share) for name, share in found.items()}


def _merit(trial: Entry) -> tuple[float, float]:
    return math.inf if trial.status == "finished" else len(trial.reports), trial.objective
