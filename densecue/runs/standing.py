"""Look at jobs from outside, whether or not they are running. Nothing here writes or locks."""

from pathlib import Path
from typing import Any

from densecue import storage
from densecue.errors import InputError
from densecue.report.curves import Charts, Curve
from densecue.report.summary_file import Summary
from densecue.runs.ledger import STATE, TOP, Entry, Ledger, State, read_state
from densecue.runs.summary import run_summary


def job_names(output: Path) -> list[str]:
    names = (name for name in storage.names(output) if not name.startswith("."))
    return sorted(name for name in names if STATE in storage.names(output / name))


def current_state(folder: Path) -> State:
    storage.fetch(folder / STATE)
    state = read_state(folder / STATE)
    if state.driver and state.driver.is_gone:
        state.interrupt()
    return state


def leader(state: State) -> Entry | None:
    """The run whose model is the best so far."""
    runs = [e for e in state.entries.values() if e.kind in ("run", "trial") and e.reports]
    top = state.entries.get(TOP)
    if top and top.status == "finished" and state.winner is not None:
        runs = [entry for entry in runs if entry.number == state.winner]
    return max((e for e in runs if e.has_bundle), key=lambda e: e.objective, default=None)


def overview(folder: Path) -> dict[str, Any]:
    """It reads no recipe as a whole, so that a job of a family that is not installed shows too."""
    state = current_state(folder)
    top, best = state.entries.get(TOP), leader(state)
    return {
        "name": folder.name,
        "command": "tune" if top and top.kind == "search" else "train",
        "status": top.status if top else "interrupted",
        "error": top and top.error,
        "dataset": top and top.settings["dataset"]["name"],
        "objective": top and top.settings["validation"]["objective"],
        "best": best and best.objective,
        "planned_trials": top and top.space.get("trials"),
        "seconds": state.seconds,
        "saved": state.saved,
        "host": state.driver and state.driver.host,
        "runs": [_run(entry) for entry in state.entries.values() if entry.kind != "search"],
    }


def _run(entry: Entry) -> dict[str, Any]:
    train = entry.settings["train"]
    return {
        "name": entry.name,
        "kind": entry.kind,
        "family": entry.settings["family"],
        "status": entry.status,
        "epochs": len(entry.reports),
        "planned_epochs": train["stop_after"] or train["epochs"],
        "best": entry.objective if entry.reports else None,
        "standing": entry.standing,
        "error": entry.error,
    }


def learning_curves(state: State, chosen_trial: int | None) -> Charts:
    """Of the run or the trials. Only the losses of one family share a scale."""
    runs = [e for e in state.entries.values() if e.kind in ("run", "trial") and e.reports]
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


def interim_summary(folder: Path, state: State) -> Summary:
    """What a report needs of a job that has not ended, with the best model so far."""
    if (best := leader(state)) is None:
        raise InputError(f"{storage.address(folder)} has not finished an epoch of a model yet")
    ledger, recipe = Ledger(folder, state, lambda: None), best.recipe
    validation = recipe.validation
    values = {
        "name": folder.name,
        "folder": storage.address(folder),
        "family": recipe.family,
        "dataset": recipe.dataset.name,
        "synthetic": recipe.dataset.synthetic,
        "selection": {
            "split": validation.selection_split,
            "objective": validation.objective,
            "protocol": validation.protocol,
            "true_segments": recipe.needs_segments,
        },
        "baseline": state.baseline,
        **run_summary(ledger, best, {}),
        "run_id": "",
        "is_interim": True,
    }
    if ledger.trials:
        values["best_trial"] = best.number
        values["trials"] = [
            {"number": t.number, "chosen_by": t.origin, "settings": t.sample}
            | run_summary(ledger, t, {})
            for t in ledger.trials
        ]
    return Summary.model_validate(values)
