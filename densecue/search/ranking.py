"""Which space gets the next trial, which trial wins, and whether its lead is more than noise."""

import statistics
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from densecue import storage
from densecue.config.objective import objective_value
from densecue.config.space import Space
from densecue.metrics.scores import Spread, spreads, variance_of_mean, welch_margin
from densecue.runs.state import Entry, JobState
from densecue.search.plan import SPACE, SearchPlan

# A space at 90% of the leader's score gets 0.43 of its trials, and one at 70% gets 0.06.
_GREED = 8
_FIRST = "the paper's setting (trial 0, the recipe as given)"


def difference_interval(ours: Sequence[float], theirs: Sequence[float]) -> tuple[float, float]:
    """Welch's 95% interval for the difference of the means. Each side needs two values or more."""
    gap = statistics.fmean(ours) - statistics.fmean(theirs)
    margin = welch_margin([variance_of_mean(ours), variance_of_mean(theirs)])
    return gap - margin, gap + margin


class Ranking:
    """Judges by the selection split alone."""

    def __init__(self, state: JobState, space: Space) -> None:
        self._state, self._space = state, space

    @property
    def _kept(self) -> list[Entry]:
        return [t for t in self._state.trials if t.status == "finished" and t.has_bundle]

    @property
    def candidates(self) -> list[Entry]:
        """The best trials, the first and the last winner; in a grid, every row."""
        kept = self._kept
        if self._space.rows:
            return kept
        best = sorted(kept, key=lambda trial: -trial.objective)[: self._space.reruns.trials]
        numbers = {0, self._state.stored.winner, *(trial.number for trial in best)}
        return [trial for trial in kept if trial.number in numbers]

    def reruns(self, trial: Entry, status: str = "finished") -> list[Entry]:
        entries = self._state.entries.values()
        wanted = ("rerun", trial.number, status)
        return [entry for entry in entries if (entry.kind, entry.number, entry.status) == wanted]

    def seeds(self, trial: Entry) -> list[Entry]:
        """The finished runs that stand for a trial's setting.

        A search picked the trial for its score, which is therefore too high, and is left out.
        """
        reruns = self.reruns(trial)
        return [trial, *reruns] if self._space.rows or not reruns else reruns

    @property
    def winner(self) -> Entry | None:
        def merit(trial: Entry) -> tuple[int, float]:
            mean = statistics.fmean(entry.objective for entry in self.seeds(trial))
            return -len(self.reruns(trial, "failed")), mean

        return max(self.candidates, key=merit, default=None)

    @property
    def wanted(self) -> list[Entry]:
        """The runs whose bundles are kept, or may still be registered or scored."""
        candidates = self.candidates
        reruns = (entry for trial in candidates for entry in self.reruns(trial))
        unscored = (entry for entry in (*reruns, *self.firsts) if entry.reporting is None)
        winner, entries = self._state.stored.winner, self._state.entries.values()
        refits = (entry for entry in entries if (entry.kind, entry.number) == ("refit", winner))
        return [*candidates, *self.leaders.values(), *unscored, *refits]

    @property
    def leaders(self) -> dict[str, Entry]:
        """In a search over several spaces, the best trial of each, by the space's name."""
        kept = self._kept if self._space.spaces else []
        best_first = sorted(kept, key=lambda trial: -trial.objective)
        return {trial.sample[SPACE]: trial for trial in reversed(best_first)}

    @property
    def firsts(self) -> list[Entry]:
        """In a search over several spaces, the first trial of each, which is reported too."""
        trials = self._state.trials if self._space.spaces else []
        return [t for t in trials if t.origin == "first" and t.status == "finished"]


def trials_of(state: JobState, space: str) -> list[Entry]:
    return [trial for trial in state.trials if trial.sample[SPACE] == space]


def _best_objective(trials: list[Entry]) -> float | None:
    return max((t.objective for t in trials if t.status == "finished"), default=None)


def next_space(plan: SearchPlan, state: JobState) -> str | None:
    """Each in turn; then the one furthest behind its share. None until a score is known.

    Shares are counted in trials, so that no machine's speed decides them.
    """
    trials = {space: trials_of(state, space) for space in plan.parts}
    if untried := [space for space in trials if not trials[space]]:
        return untried[0]
    scores = {s: best for s in trials if (best := _best_objective(trials[s])) is not None}
    if not scores:
        is_waiting = not all(trial.is_over for trial in state.trials)
        return None if is_waiting else min(trials, key=lambda space: len(trials[space]))
    top = max(scores.values()) or 1.0
    return max(scores, key=lambda space: (scores[space] / top) ** _GREED / (len(trials[space]) + 1))


def space_summaries(plan: SearchPlan, state: JobState) -> list[dict[str, Any]]:
    ranking = Ranking(state, plan.space)
    kept = ranking.leaders | ({w.sample[SPACE]: w} if plan.parts and (w := ranking.winner) else {})
    folders = {space: state.bundle(trial) for space, trial in kept.items()}
    reports = {space: trial.best for space, trial in kept.items()}
    return [
        {
            "space": space,
            "family": part.recipe.family,
            "trials": len(trials),
            "best_objective": _best_objective(trials),
            "kept_trial": kept[space].number if space in kept else None,
            "bundle": (folder := folders.get(space)) and storage.address(folder),
            "new_sentences": (report := reports.get(space)) and report.new_sentences,
            "first_trial": trials[0].number,
            "first_trial_reporting": trials[0].reporting,
        }
        for space, part in plan.parts.items()
        if (trials := trials_of(state, space))
    ]


def rerun_summary(state: JobState, plan: SearchPlan, winner: Entry) -> dict[str, Any] | None:
    ranking, validation = Ranking(state, plan.space), plan.recipe.validation
    rows, reported = [], {}
    for trial in ranking.candidates:
        reruns = ranking.reruns(trial)
        objectives = [entry.objective for entry in reruns]
        row: dict[str, Any] = {"trial": trial.number, "is_first": trial.number == 0}
        row |= {"objectives": objectives, "failed": len(ranking.reruns(trial, "failed"))}
        row |= asdict(Spread.of(objectives)) if reruns else {"mean": None, "sd": None}
        # For these two alone: seeing the others' would invite a choice on the reporting split.
        if trial.number in (0, winner.number):
            scored = [entry.reporting for entry in reruns if entry.reporting]
            row["reporting"] = spreads(scored)
            reported[trial.number] = [objective_value(validation.objective, s) for s in scored]
        rows.append(row)
    if not (seeds := max(len(row["objectives"]) + row["failed"] for row in rows)):
        return None
    measure = f"{validation.objective} on {validation.split}"
    as_given = f"{plan.recipe.family}'s recipe as given (trial 0)"
    start = as_given if plan.recipe.decoding.fit else _FIRST
    return {
        "split": validation.selection_split,
        "seeds": seeds,
        "candidates": rows,
        **verdict(winner.number, reported[winner.number], reported.get(0, []), measure, start),
    }


def verdict(
    winner: int, ours: list[float], first: list[float], measure: str, start: str = _FIRST
) -> dict[str, Any]:
    if winner == 0:
        return {"within_noise": True, "verdict": f"No trial beat {start}."}
    if min(len(ours), len(first)) < 2:
        text = f"Too few reruns finished to tell the winner from {start}."
        return {"within_noise": None, "verdict": text}
    low, high = difference_interval(ours, first)
    relation = "better than" if low > 0 else "worse than" if high < 0 else "within noise of"
    return {
        "within_noise": low <= 0 <= high,
        "verdict": (
            f"The winner, trial {winner}, is {relation} {start}: {measure} is "
            f"{Spread.of(ours)} against {Spread.of(first)}, and the 95% interval of the "
            f"difference is {low:+.2f} to {high:+.2f}."
        ),
    }
