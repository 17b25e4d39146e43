"""Look at jobs from outside, whether or not they are running. Nothing here writes or locks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from densecue.errors import InputError
from densecue.runs.state import TOP, Entry, JobState, StoredState, read_state
from densecue.runs.summary import job_facts, run_summary, trial_summaries
from densecue.runs.summary_file import Summary


@dataclass(frozen=True)
class Curve:
    run: str
    is_chosen: bool
    points: Sequence[tuple[int, float]]
    """Epochs and values."""


Charts = dict[str, list[Curve]]
"""By title."""


def current_state(folder: Path) -> StoredState | None:
    stored = read_state(folder)
    if stored and stored.driver and stored.driver.is_gone:
        stored.interrupt()
    return stored


def leader(stored: StoredState) -> Entry | None:
    """The run whose model is the best so far."""
    runs = [e for e in stored.entries.values() if e.kind in ("run", "trial") and e.reports]
    top = stored.entries.get(TOP)
    if top and top.status == "finished" and stored.winner is not None:
        runs = [entry for entry in runs if entry.number == stored.winner]
    return max((e for e in runs if e.has_bundle), key=lambda e: e.objective, default=None)


def learning_curves(stored: StoredState, chosen_trial: int | None) -> Charts:
    """Of the run or the trials. Only the losses of one family share a scale."""
    runs = [e for e in stored.entries.values() if e.kind in ("run", "trial") and e.reports]
    chosen = next((e for e in runs if e.kind == "run" or e.number == chosen_trial), None)
    if chosen is None:
        return {}
    # The chosen one comes last, so that no other covers it.
    runs = [*(entry for entry in runs if entry is not chosen), chosen]
    validation = chosen.recipe.validation
    return {
        "training loss": [
            Curve(e.name, e is chosen, [(r.epoch, r.losses["total"]) for r in e.reports])
            for e in runs
            if e.settings["family"] == chosen.settings["family"]
        ],
        f"{validation.objective} on {validation.selection_split}": [
            Curve(e.name, e is chosen, [(r.epoch, r.objective) for r in e.reports if r.scores])
            for e in runs
        ],
    }


def interim_summary(folder: Path, stored: StoredState) -> Summary:
    """What a report needs of a job that has not ended, with the best model so far."""
    if (best := leader(stored)) is None:
        raise InputError(f"{folder} has not finished an epoch of a model yet")
    state = JobState(folder, stored, lambda: None)
    values = job_facts(state, best) | run_summary(state, best, {})
    if state.trials:
        values |= {"best_trial": best.number, "trials": trial_summaries(state, {})}
    return Summary.model_validate(values | {"run_id": "", "is_interim": True})
