"""What a search trains next: Optuna's suggestions, interrupted trials and reruns."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

import optuna
from optuna import distributions
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from densecue import progress
from densecue.config.recipe import Recipe
from densecue.config.space import Parameter
from densecue.errors import DensecueError, HaltError, InputError
from densecue.runs import supervisor
from densecue.runs.state import Entry, JobState
from densecue.runs.supervisor import tidy
from densecue.search.grid import trial_of
from densecue.search.plan import SPACE, Row, SearchPlan
from densecue.search.ranking import Ranking, next_space, trials_of
from densecue.training.examples import derived_seed

logger = logging.getLogger(__name__)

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


class TrialQueue:
    def __init__(self, plan: SearchPlan, state: JobState) -> None:
        self._plan, self._state = plan, state
        self.study = None if plan.rows else Study(plan, state)
        self._outcomes: list[DensecueError | None] = []

    @property
    def is_done(self) -> bool:
        """Whether nothing is left to start, now or once the running trials have ended."""
        if self._has_new_trial() or not all(trial.is_over for trial in self._state.trials):
            return False
        return not supervisor.next_second_try(self._state) and next(self._reruns(), None) is None

    def start_next(self) -> Entry | None:
        """None while the reruns wait for the last trials, or new trials for a first score."""
        trials = self._state.trials
        entry = next((trial for trial in trials if trial.status == "interrupted"), None)
        if entry is None and self._has_new_trial():
            entry = self._new_trial()
        if entry is None and all(trial.is_over for trial in trials):
            entry = self._after_the_trials()
        return entry and self._state.begin(entry)

    def _after_the_trials(self) -> Entry | None:
        crashed = supervisor.next_second_try(self._state)
        entries = self._state.entries.values()
        running = [e for e in entries if (e.kind, e.status) == ("rerun", "running")]
        if crashed is None:
            is_taken = any(entry.second_try for entry in running)
            return None if is_taken else next(self._reruns(), None)
        if running:
            return None
        supervisor.reopen_crashed(self._state, crashed)
        # Optuna cannot reopen a trial, so its study is written again.
        self.study = self.study and Study(self._plan, self._state)
        return crashed

    def recipe(self, entry: Entry) -> Recipe:
        """From the plan, since resources and paths may have changed since the entry was stored."""
        return self._plan.trial_recipe(entry.sample)

    def stops_job(self, entry: Entry, error: DensecueError) -> bool:
        # If the recipe's own values are wrong, every other trial would fail the same way.
        is_recipes_fault = isinstance(error, InputError) and entry.key == "trial-000"
        return is_recipes_fault or isinstance(error, HaltError)

    def tell(self, entry: Entry, error: DensecueError | None) -> None:
        reason = f": {str(error).splitlines()[0]}" if error else ""
        logger.info("%s: %s%s", entry.name, entry.status, reason)
        if self.study and entry.kind == "trial":
            self.study.tell(entry)
        supervisor.note_crash(entry, error)
        tidy(self._state, Ranking(self._state, self._plan.space).wanted)
        self.show_progress()
        # Second tries follow each other, so their failures would always seem to come in a row.
        if entry.second_try != "begun":
            self._outcomes.append(error)
            if error:
                supervisor.halt_if_failing_alike(self._state, self._outcomes)

    def show_progress(self) -> None:
        space, trials = self._plan.space, self._state.trials
        over = sum(trial.is_over for trial in trials)
        planned = len(self._plan.rows) or space.trials or len(trials) + 1
        if not self._has_new_trial():
            planned = len(trials)
        deadline = 3600 * space.hours - self._state.seconds if space.hours else None
        progress.advance(self._plan.name, over, planned, "trials", deadline)

    def _open_rows(self) -> Iterator[Row]:
        for row in self._plan.rows:
            if not row.missing_files and not trial_of(row, self._plan, self._state):
                yield row

    def _has_new_trial(self) -> bool:
        space, count = self._plan.space, len(self._state.trials)
        if self._plan.rows:
            return next(self._open_rows(), None) is not None
        is_late = (
            count >= len(self._plan.first_samples())
            and space.hours
            and self._state.seconds >= 3600 * space.hours
        )
        return not is_late and (
            space.trials is None or count < max(space.trials, len(self._plan.parts))
        )

    def _new_trial(self) -> Entry | None:
        number, part = len(self._state.trials), None
        if self._plan.parts and not (part := next_space(self._plan, self._state)):
            return None
        if self.study:
            name, (origin, sample) = f"trial {number}", self.study.ask(part)
        else:
            row = next(self._open_rows())
            name, origin, sample = row.label, "grid", row.settings
        recipe = self._plan.trial_recipe({SPACE: part} if part else {})
        # Values that are valid alone may clash. That trial fails when it starts, and says how.
        with suppress(InputError):
            recipe = self._plan.trial_recipe(sample)
        return Entry(
            key=f"trial-{number:03}",
            name=name,
            kind="trial",
            settings=recipe.to_json(),
            number=number,
            origin=origin,
            sample=sample,
        )

    def _reruns(self) -> Iterator[Entry]:
        for trial in Ranking(self._state, self._plan.space).candidates:
            for index in range(1, self._plan.space.reruns.seeds + 1):
                key = f"{trial.key}-rerun-{index}"
                if stored := self._state.entries.get(key):
                    yield from [stored] if stored.status == "interrupted" else []
                    continue
                seed = (trial.recipe.train.seed + index) % 2**32
                sample = trial.sample | {"train.seed": seed}
                # A table's deviations must cover all of training. Its rows share each seed's start.
                if self._plan.rows and trial.recipe.starts_from_recipe:
                    sample["init_settings.train.seed"] = seed
                yield Entry(
                    key=key,
                    name=f"{trial.name} rerun {index}",
                    kind="rerun",
                    settings=self._plan.trial_recipe(sample).to_json(),
                    number=trial.number,
                    origin="rerun",
                    sample=sample,
                )
