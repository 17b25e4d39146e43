"""What a search trains next: trials that were cut short, new trials, crashes, and reruns."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from densecue import progress
from densecue.config.recipe import Recipe
from densecue.errors import DensecueError, HaltError, InputError
from densecue.runs import retries
from densecue.runs.retention import tidy
from densecue.runs.state import Entry, JobState
from densecue.search.grid import trial_of
from densecue.search.plan import SPACE, SearchPlan
from densecue.search.portfolio import next_space
from densecue.search.ranking import Ranking
from densecue.search.study import Study

logger = logging.getLogger(__name__)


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
        return not retries.next_second_try(self._state) and next(self._reruns(), None) is None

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
        crashed = retries.next_second_try(self._state)
        running = [e for e in self._state.entries.values() if e.status == "running"]
        running = [entry for entry in running if entry.kind == "rerun"]
        if crashed is None:
            is_taken = any(entry.second_try for entry in running)
            return None if is_taken else next(self._reruns(), None)
        if running:
            return None
        retries.reopen_crashed(self._state, crashed)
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
        retries.note_crash(entry, error)
        tidy(self._state, Ranking(self._state, self._plan.space).wanted)
        self.show_progress()
        # Second tries follow each other, so their failures would always seem to come in a row.
        if entry.second_try != "begun":
            self._outcomes.append(error)
            if error:
                retries.halt_if_failing_alike(self._state, self._outcomes)

    def show_progress(self) -> None:
        space, trials = self._plan.space, self._state.trials
        over = sum(trial.is_over for trial in trials)
        planned = len(self._plan.rows) or space.trials or len(trials) + 1
        if not self._has_new_trial():
            planned = len(trials)
        deadline = 3600 * space.hours - self._state.seconds if space.hours else None
        progress.advance(self._plan.name, over, planned, "trials", deadline)

    def _open_rows(self) -> Iterator[dict[str, Any]]:
        for row in self._plan.rows:
            if not row.missing_files and not trial_of(row, self._plan, self._state):
                yield row.settings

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
        origin, sample = self.study.ask(part) if self.study else ("grid", next(self._open_rows()))
        recipe = self._plan.trial_recipe({SPACE: part} if part else {})
        # Values that are valid alone may clash. That trial fails when it starts, and says how.
        with suppress(InputError):
            recipe = self._plan.trial_recipe(sample)
        return Entry(
            key=f"trial-{number:03}",
            name=f"trial {number}",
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
                sample = trial.sample | {"train.seed": (trial.recipe.train.seed + index) % 2**32}
                yield Entry(
                    key=key,
                    name=f"{trial.name} rerun {index}",
                    kind="rerun",
                    settings=self._plan.trial_recipe(sample).to_json(),
                    number=trial.number,
                    origin="rerun",
                    sample=sample,
                )
