"""A search over several spaces: which one gets the next trial, and how each has done."""

from typing import Any

from densecue import storage
from densecue.runs.state import Entry, JobState
from densecue.search.plan import SPACE, SearchPlan
from densecue.search.ranking import Ranking

# A space at 90% of the leader's score gets 0.43 of its trials, and one at 70% gets 0.06.
_GREED = 8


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
    return [
        {
            "space": space,
            "family": part.recipe.family,
            "trials": len(trials),
            "best_objective": _best_objective(trials),
            "kept_trial": kept[space].number if space in kept else None,
            "bundle": (folder := folders.get(space)) and storage.address(folder),
            "first_trial": trials[0].number,
            "first_trial_reporting": trials[0].reporting,
        }
        for space, part in plan.parts.items()
        if (trials := trials_of(state, space))
    ]
