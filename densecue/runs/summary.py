"""A job's summary: written from its state, and read back, even while the job runs."""

import math
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ValidationError

from densecue import storage
from densecue.config.objective import objective_weights
from densecue.config.recipe import Recipe, Validation
from densecue.data.shards import Shards
from densecue.errors import DensecueError, InputError, raise_problems, suggest
from densecue.files import read_versioned
from densecue.metrics import choose_tokenizer
from densecue.runs.state import STATE, TOP, Entry, JobState, StoredState, read_state
from densecue.training.job import bundle_damage

FORMAT_VERSION = 1
SUMMARY = "summary.json"
PAGE = "report.html"
BASELINES = {"blind": "blind guess", "probe": "linear probe"}
_TRIES = 5

Score = Annotated[
    float | None, AfterValidator(lambda v: v if v is not None and math.isfinite(v) else None)
]
Scores = dict[str, Score]


class Selection(BaseModel):
    split: str
    objective: str
    protocol: str
    true_segments: bool = False


class Training(BaseModel):
    """The outcome of one run, or of one trial."""

    epochs: int | None = None
    best_epoch: int | None = None
    objective: Score = None
    scores: Scores | None = None
    bundle: str | None = None


class Trial(Training):
    number: int
    status: str | None = None
    chosen_by: str = ""
    settings: dict[str, Any]
    error: str | None = None


class Registered(BaseModel):
    bundle: str
    uri: str | None = None


class Reporting(BaseModel):
    split: str
    scores: Scores
    is_selection_split: bool = False


class Baseline(BaseModel):
    caption: str
    spans: list[tuple[float, float]]
    scores: dict[str, Scores | None]
    probe: dict[str, Scores | None] | None = None


class Candidate(BaseModel):
    trial: int
    is_first: bool = False
    objectives: list[Score]
    mean: Score = None
    sd: Score = None


class Reruns(BaseModel):
    split: str
    verdict: str
    candidates: list[Candidate]


class Summary(Training):
    name: str
    folder: str
    run_id: str
    family: str
    dataset: str
    synthetic: bool
    selection: Selection
    model: Registered | None = None
    trials: list[Trial] | None = None
    best_trial: int | None = None
    importances: Scores | None = None
    reporting: Reporting | None = None
    baseline: Baseline | None = None
    reruns: Reruns | None = None
    table: list[dict[str, Any]] | None = None
    predictions: str | None = None
    is_interim: bool = False
    """Made from the state of a job that has not ended. No file has it."""

    @property
    def winner(self) -> Training:
        return next((trial for trial in self.trials or () if trial.number == self.best_trial), self)

    def bundle_in(self, folder: Path) -> Path:
        """The model's bundle, for a run that now lies in `folder`."""
        # There is no registered model if the registry failed.
        recorded = self.model.bundle if self.model else self.winner.bundle
        if recorded is None:
            raise InputError(f"{folder / SUMMARY} names no model")
        places, home = [storage.local_path(recorded)], storage.local_path(self.folder)
        if places[0].is_relative_to(home):
            places.insert(0, folder / places[0].relative_to(home))
        for place in places:
            if storage.fetch(place):
                return place
        raise InputError(f"the run's model is gone: this needs the folder {places[0]}")


def read_summary(folder: Path) -> Summary:
    path = folder / SUMMARY
    try:
        return Summary.model_validate(read_versioned(path, "run summary", FORMAT_VERSION))
    except ValidationError as error:
        problems = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()]
        raise_problems(f"{path} is damaged", problems)
        raise


def _job_facts(state: JobState, best: Entry) -> dict[str, Any]:
    """What is known before the job ends."""
    recipe, validation = best.recipe, best.recipe.validation
    return {
        "format_version": FORMAT_VERSION,
        "name": state.folder.name,
        "folder": storage.address(state.folder),
        "family": recipe.family,
        "dataset": recipe.dataset.name,
        "synthetic": recipe.dataset.synthetic,
        "selection": {
            "split": validation.selection_split,
            "tuning_share": validation.tuning_share,
            "objective": validation.objective,
            "protocol": validation.protocol,
            "true_segments": recipe.needs_segments,
        },
        "baseline": state.stored.baseline,
    }


def job_summary(
    state: JobState,
    recipe: Recipe,
    shards: Shards,
    best: Entry,
    refit: Entry | None,
    run_ids: Mapping[str, str],
) -> dict[str, Any]:
    """The reported scores are those of the model that is registered: the refit, if there is one."""
    validation, reported, file = (
        recipe.validation,
        (refit or best).reporting,
        (refit or best).predictions,
    )
    fitted = state.open_bundle(best).recipe.decoding if best.recipe.decoding.fit else None
    return _job_facts(state, best) | {
        "data_fingerprint": shards.fingerprint,
        "run_id": run_ids.get(TOP),
        "reporting": {
            "split": validation.split,
            "scores": reported,
            "tokenizer": choose_tokenizer(shards.references(validation.split)),
            "is_selection_split": validation.select_on_report,
        },
        "predictions": file if storage.fetch(state.folder / file) else None,
        "loses_to": _losses(reported or {}, state.stored.baseline or {}, validation),
        "fitted_decoding": fitted and fitted.model_dump(exclude={"fit"}),
    }


def baseline_scores(baseline: dict[str, Any], split: str) -> dict[str, dict[str, float]]:
    """The scores on a split of those of `BASELINES` that a job has fitted."""
    fitted = {"blind": baseline.get("scores"), "probe": baseline.get("probe")}
    return {name: by_split[split] for name, by_split in fitted.items() if by_split}


def _losses(
    scores: dict[str, float], baseline: dict[str, Any], validation: Validation
) -> dict[str, list[str]]:
    """For each baseline, those of CIDEr, F1 and the objective's metrics that it does as well in."""
    metrics = dict.fromkeys(["cider", "f1", *objective_weights(validation.objective)])
    losses = {}
    for name, theirs in baseline_scores(baseline, validation.split).items():
        if lost := [m for m in metrics if m in scores and scores[m] <= theirs.get(m, -1)]:
            losses[BASELINES[name]] = lost
    return losses


def trial_summaries(state: JobState, run_ids: Mapping[str, str]) -> list[dict[str, Any]]:
    return [
        {"number": trial.number, "chosen_by": trial.origin, "settings": trial.sample}
        | run_summary(state, trial, run_ids)
        for trial in state.trials
    ]


def run_summary(state: JobState, entry: Entry, run_ids: Mapping[str, str]) -> dict[str, Any]:
    best, bundle = entry.best, state.bundle(entry)
    return {
        "status": entry.status,
        "run_id": run_ids.get(entry.key),
        "epochs": len(entry.reports),
        "best_epoch": best and best.epoch,
        "objective": best and best.objective,
        "scores": best and best.scores,
        "new_sentences": best and best.new_sentences,
        "bundle": bundle and storage.address(bundle),
        "error": entry.error,
    }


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


def _interim_summary(folder: Path, stored: StoredState) -> Summary:
    """What a report needs of a job that has not ended, with the best model so far."""
    if (best := leader(stored)) is None:
        raise InputError(f"{folder} has not finished an epoch of a model yet")
    state = JobState(folder, stored, lambda: None)
    values = _job_facts(state, best) | run_summary(state, best, {})
    if state.trials:
        values |= {"best_trial": best.number, "trials": trial_summaries(state, {})}
    return Summary.model_validate(values | {"run_id": "", "is_interim": True})


def _summary_and_state(folder: Path) -> tuple[Summary, StoredState | None]:
    stored = current_state(folder)
    top = stored and stored.entries.get(TOP)
    has_summary = storage.fetch(folder / SUMMARY)
    # A search that is given more trials still has the summary of its earlier end.
    if stored and (not has_summary or (top and top.status != "finished")):
        return _interim_summary(folder, stored), stored
    return read_summary(folder), stored


@contextmanager
def model_of(folder: Path) -> Iterator[tuple[Summary, StoredState | None, Path]]:
    """A running job deletes its best bundle when it has a better one, so that one is copied."""
    for _ in range(_TRIES):
        summary, stored = _summary_and_state(folder)
        if not summary.is_interim:
            yield summary, stored, summary.bundle_in(folder)
            return
        with tempfile.TemporaryDirectory() as scratch:
            try:
                source = summary.bundle_in(folder)
                copy = shutil.copytree(source, Path(scratch, "bundle"))
            except (InputError, OSError):
                copy = None
            if copy and not bundle_damage(copy):
                yield summary, stored, copy
                return
        time.sleep(1)
    raise DensecueError(f"{folder.name} replaces its best model too quickly. Try again later.")


def find_job(name: str, output: Path) -> Path:
    """The run's folder. A name in the output folder goes before a path."""
    path = storage.local_path(name)
    folders = [output / path, path, *([path.parent] if path.name in (SUMMARY, PAGE) else [])]
    for candidate in folders:
        if storage.fetch(candidate / SUMMARY) or storage.fetch(candidate / STATE):
            return candidate.resolve()
    folder = next(filter(os.path.isdir, folders), None)
    files = (file for name in (SUMMARY, STATE) for file in (folder or output).glob(f"*/{name}"))
    runs = sorted({file.parent.name for file in files})
    if folder and runs:
        raise InputError(f"{folder} is a folder of runs. Name one: {', '.join(runs)}.")
    if folder:
        raise InputError(f"{folder} has no {SUMMARY}, so it is not a run or a search")
    hint = suggest(name, runs) if runs else "Name the folder of your runs with --output."
    raise InputError(f"{name} is neither a folder nor a run in {output}. {hint}")
