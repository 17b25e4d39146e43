"""A grid's rows as trials, and what each has run."""

from typing import Any

from densecue import storage
from densecue.metrics.scores import spreads
from densecue.runs.state import Entry, JobState
from densecue.search.plan import Row, SearchPlan
from densecue.search.ranking import Ranking


def trial_of(row: Row, plan: SearchPlan, state: JobState) -> Entry | None:
    """Rows with the same settings, such as the paper's in each part of a table, share a trial."""
    if row.missing_files:
        return None
    recipe = plan.trial_recipe(row.settings)
    return next((t for t in state.trials if plan.trial_recipe(t.sample) == recipe), None)


def table_rows(plan: SearchPlan, state: JobState) -> list[dict[str, Any]]:
    """With the scores that the runs recorded. Version 0.1 kept no predictions."""
    ranking, rows = Ranking(state, plan.space), []
    for row in plan.rows:
        trial = trial_of(row, plan, state)
        runs: list[Entry] = []
        if trial is None:
            note = "not run: give " + " ".join(f"search.files.{n}=FILE" for n in row.missing_files)
        elif trial.status != "finished":
            note = f"failed: {str(trial.error).splitlines()[0]}"
        else:
            runs = [entry for entry in ranking.seeds(trial) if entry.reporting]
            failures = len(ranking.reruns(trial, "failed"))
            note = f"{failures} more failed" if failures else ""
        files = [entry.predictions for entry in runs]
        are_kept = all(storage.fetch(state.folder / file) for file in files)
        rows.append(
            {
                "row": row.label,
                "trial": trial and trial.number,
                "seeds": len(runs),
                "scores": spreads([entry.reporting or {} for entry in runs]),
                "predictions": files if are_kept else [],
                "note": note,
            }
        )
    return rows
