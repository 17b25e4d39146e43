"""`prepare`, `train`, `tune` and `evaluate`, as the commands of those names do them."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from densecue.api.process import command_line, run
from densecue.api.results import Evaluation, PreparedData, SearchResult, TrainingResult
from densecue.schema import ScoringProtocol, ScoringTokenizer

_Name = str | PathLike[str]
_Settings = Mapping[str, Any] | None


def prepare(
    card: _Name,
    settings: _Settings = None,
    *,
    annotations: _Name | Sequence[_Name] = (),
    output: _Name = "runs",
    workers: int | None = None,
) -> PreparedData:
    """Check a data set and write its shards. `card` may be a folder of videos."""
    files = [annotations] if isinstance(annotations, str | PathLike) else annotations
    words = command_line("prepare", card, settings, {"output": output, "workers": workers})
    summary = run([*words, *(f"--annotations={file}" for file in files)])
    return PreparedData(summary.get("card"), summary)


def train(
    recipe: _Name, settings: _Settings = None, *, output: _Name = "runs", name: str | None = None
) -> TrainingResult:
    """Train one model and register it. The same call continues a run that was interrupted."""
    return TrainingResult(
        run(command_line("train", recipe, settings, {"output": output, "name": name}))
    )


def tune(
    space: _Name,
    settings: _Settings = None,
    *,
    output: _Name = "runs",
    name: str | None = None,
    retry_failed: bool = False,
) -> SearchResult:
    """Search settings, and register the best model. The same call continues a search."""
    flags = {"output": output, "name": name, "retry-failed": retry_failed}
    (summary,) = run(command_line("tune", space, settings, flags))["searches"]
    return SearchResult(summary)


def evaluate(
    model: _Name,
    settings: _Settings = None,
    *,
    split: str | None = None,
    videos: _Name | None = None,
    protocol: ScoringProtocol | None = None,
    metrics: Sequence[str] | None = None,
    tokenizer: ScoringTokenizer = "nltk",
    predictions: _Name | None = None,
    baselines: bool = True,
    log: bool = True,
    windows: bool = True,
    device: str | None = None,
    precision: str | None = None,
    output: _Name = "runs",
) -> Evaluation:
    """Predict a split and score it. `videos` lists a hidden test set, which is only predicted."""
    flags = {
        "split": split,
        "videos": videos,
        "protocol": protocol,
        "metrics": metrics,
        "tokenizer": tokenizer,
        "predictions": predictions,
        "no-baselines": not baselines,
        "no-log": not log,
        "no-windows": not windows,
        "device": device,
        "precision": precision,
        "output": output,
    }
    return Evaluation(run(command_line("evaluate", model, settings, flags)))
