"""What a report reads of a run's `summary.json`. Keys that it does not know are passed over."""

import math
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ValidationError

from densecue import storage
from densecue.errors import InputError, raise_problems
from densecue.files import read_versioned

FORMAT_VERSION = 1
SUMMARY = "summary.json"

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
        raise InputError(f"the run's model is gone: a report needs the folder {places[0]}")


def read_summary(folder: Path) -> Summary:
    path = folder / SUMMARY
    try:
        return Summary.model_validate(read_versioned(path, "run summary", FORMAT_VERSION))
    except ValidationError as error:
        problems = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()]
        raise_problems(f"{path} is damaged", problems)
        raise
