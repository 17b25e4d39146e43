"""What a search trains next: trials that were cut short, then new trials, then the reruns."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from densecue.config.recipe import Recipe
from densecue.distributed.study import Study
from densecue.errors import InputError
from densecue.families.trials import SPACE, SearchPlan
from densecue.results.grid import trial_of
from densecue.results.ledger import Entry, Ledger
from densecue.results.portfolio import next_space
from densecue.results.ranking import Ranking


class Agenda:
    def __init__(self, plan: SearchPlan, ledger: Ledger) -> None:
        self._plan, self._ledger = plan, ledger
        self.study = None if plan.rows else Study(plan, ledger)

    @property
    def is_done(self) -> bool:
        """Whether nothing is left to start, now or once the running trials have ended."""
        if self._has_new_trial() or not all(trial.is_over for trial in self._ledger.trials):
            return False
        return next(self._reruns(), None) is None

    def start_next(self) -> Entry | None:
        """None while the reruns wait for the last trials, or new trials for a first score."""
        trials = self._ledger.trials
        entry = next((trial for trial in trials if trial.status == "interrupted"), None)
        if entry is None and self._has_new_trial():
            entry = self._new_trial()
        if entry is None and all(trial.is_over for trial in trials):
            entry = next(self._reruns(), None)
        return entry and self._ledger.begin(entry)

    def recipe(self, entry: Entry) -> Recipe:
        """From the plan, since resources and paths may have changed since the entry was stored."""
        return self._plan.trial_recipe(entry.sample)

    def _open_rows(self) -> Iterator[dict[str, Any]]:
        for row in self._plan.rows:
            if not row.missing_files and not trial_of(row, self._plan, self._ledger):
                yield row.settings

    def _has_new_trial(self) -> bool:
        space, count = self._plan.space, len(self._ledger.trials)
        if self._plan.rows:
            return next(self._open_rows(), None) is not None
        is_late = (
            count >= len(self._plan.first_samples())
            and space.hours
            and self._ledger.seconds >= 3600 * space.hours
        )
        return not is_late and (
            space.trials is None or count < max(space.trials, len(self._plan.parts))
        )

    def _new_trial(self) -> Entry | None:
        number, part = len(self._ledger.trials), None
        if self._plan.parts and not (part := next_space(self._plan, self._ledger)):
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
        for trial in Ranking(self._ledger, self._plan.space).candidates:
            for index in range(1, self._plan.space.reruns.seeds + 1):
                key = f"{trial.key}-rerun-{index}"
                if stored := self._ledger.state.entries.get(key):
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
