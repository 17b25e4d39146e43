"""`prepare`, `train`, `tune` and `evaluate`, as the commands of those names do them, and `load`."""

from __future__ import annotations

import json
import os
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from densecue import storage
from densecue.api.process import call
from densecue.errors import InputError
from densecue.schema import ScoringProtocol, ScoringTokenizer

if TYPE_CHECKING:
    from pandas import DataFrame

    from densecue.inference.captioner import Captioner
    from densecue.inference.checks import Allow
    from densecue.jobs.evaluate_job import Evaluation
    from densecue.jobs.prepare_job import PreparedData

_Name = str | os.PathLike[str]
_Settings = Mapping[str, Any] | None


@dataclass(frozen=True, repr=False)
class TrainingResult:
    summary: dict[str, Any]
    """The command's whole JSON."""

    @property
    def model_uri(self) -> str:
        return str(self.summary["model"]["uri"])

    @property
    def scores(self) -> dict[str, float]:
        """On the reporting split."""
        return dict(self.summary["reporting"]["scores"])

    def __repr__(self) -> str:
        return f"{type(self).__name__}(model_uri={self.model_uri!r}, scores={self.scores})"


class SearchResult(TrainingResult):
    @property
    def trials(self) -> DataFrame:
        """A row for each trial, with its settings and its scores on the split that selects."""
        from pandas import DataFrame

        plain = ("number", "status", "chosen_by", "epochs", "objective")
        rows = [
            {name: trial[name] for name in plain} | trial["settings"] | (trial["scores"] or {})
            for trial in self.summary["trials"]
        ]
        return DataFrame(rows).set_index("number")


def prepare(
    card: _Name,
    settings: _Settings = None,
    *,
    annotations: _Name | Sequence[_Name] = (),
    output: _Name = "runs",
    workers: int | None = None,
) -> PreparedData:
    """Check a data set and write its shards. `card` may be a folder of videos."""
    from densecue.jobs import prepare_job

    files = [annotations] if isinstance(annotations, str | os.PathLike) else annotations
    return call(
        prepare_job.prepare,
        os.fspath(card),
        _plain(settings),
        annotations=[os.fspath(file) for file in files],
        output=output,
        workers=workers,
    )


def train(
    recipe: _Name, settings: _Settings = None, *, output: _Name = "runs", name: str | None = None
) -> TrainingResult:
    """Train one model and register it. The same call continues a run that was interrupted."""
    from densecue.jobs import train_job

    done = call(train_job.train, os.fspath(recipe), _plain(settings), output, name)
    return TrainingResult(done.summary)


def tune(
    space: _Name,
    settings: _Settings = None,
    *,
    output: _Name = "runs",
    name: str | None = None,
    retry_failed: bool = False,
) -> SearchResult:
    """Search settings, and register the best model. The same call continues a search."""
    from densecue.jobs import tune_job

    done = call(tune_job.tune, os.fspath(space), _plain(settings), output, name, retry_failed)
    return SearchResult(done.searches[0])


def evaluate(
    model: _Name,
    settings: _Settings = None,
    *,
    split: str | None = None,
    videos: _Name | None = None,
    protocol: ScoringProtocol | None = None,
    metrics: Sequence[str] | None = None,
    tokenizer: ScoringTokenizer = "auto",
    predictions: _Name | None = None,
    baselines: bool = True,
    log: bool = True,
    windows: bool = True,
    allow: Allow = (),
    device: str | None = None,
    precision: str | None = None,
    output: _Name = "runs",
) -> Evaluation:
    """Predict a split and score it. `videos` lists a hidden test set, which is only predicted."""
    from densecue.jobs import evaluate_job

    return call(
        evaluate_job.evaluate,
        os.fspath(model),
        _plain(settings),
        split=split,
        videos=videos,
        protocol=protocol,
        metrics=[metrics] if isinstance(metrics, str) else metrics,
        tokenizer=tokenizer,
        predictions=predictions,
        baselines=baselines,
        log=log,
        windows=windows,
        allow=allow,
        device=device,
        precision=precision,
        output=output,
    )


def load(
    model: _Name,
    *,
    output: _Name = "runs",
    device: str | None = None,
    settings: _Settings = None,
    precision: str | None = None,
) -> Captioner:
    """Load a bundle folder, or an MLflow URI such as `models:/mccl-youcook2@champion`.

    A URI is looked up at `MLFLOW_TRACKING_URI`, or else in the store of the `output` folder.
    `settings` change the decoding, as in `{"decoding.method": "consensus"}`.
    `precision` is `fp32`, `bf16` or `auto`, which is bf16 on a GPU that has it and else fp32. By
    default it is the one that the model was validated with.
    """
    from densecue.inference.captioner import Captioner
    from densecue.tracking.fetching import opened_bundle

    with ExitStack() as stack:
        bundle = stack.enter_context(opened_bundle(model, storage.local_path(output)))
        captioner = Captioner(bundle.with_decoding(_plain(settings)), device, precision)
        # Assets are read on first use, so the files must last as long as the captioner.
        weakref.finalize(captioner, stack.pop_all().close)
    return captioner


def _plain(settings: _Settings) -> dict[str, Any]:
    """With paths, tuples and NumPy's values as a YAML file would give them."""

    def convert(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        raise InputError(f"a setting cannot be {value!r}")

    if not isinstance(settings, Mapping | None):
        raise InputError(f"settings must be a dict of dotted names and values, not {settings!r}")
    return dict(json.loads(json.dumps(dict(settings or {}), default=convert)))
