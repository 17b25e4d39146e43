"""A search's part of `summary.json`: its trials, its reruns, and the verdict on noise."""

from dataclasses import asdict
from typing import Any

from densecue.config.objective import objective_value
from densecue.runs.state import Entry, JobState
from densecue.search.plan import SearchPlan
from densecue.search.ranking import Ranking, Spread, difference_interval, spreads

_FIRST = "the paper's setting (trial 0, the recipe as given)"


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
    return {
        "split": validation.selection_split,
        "seeds": seeds,
        "candidates": rows,
        **verdict(
            winner.number, reported[winner.number], reported.get(0, []), measure, _first(plan)
        ),
    }


def _first(plan: SearchPlan) -> str:
    if not plan.recipe.decoding.fit:
        return _FIRST
    return f"{plan.recipe.family}'s recipe as given (trial 0)"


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
