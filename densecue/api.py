"""The Python functions, each of which calls a job in a process of its own, and `load`.

A job starts Ray, handles signals and sets variables and log levels. Kept apart, none of that can
touch the caller's, and a notebook can run any number of jobs.
"""

from __future__ import annotations

import json
import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from logging.handlers import QueueHandler
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast

from densecue import storage
from densecue.errors import Allow, DensecueError, InputError, without_secrets
from densecue.jobs import AnyPath
from densecue.progress import printable
from densecue.schema import ScoringProtocol, ScoringTokenizer
from densecue.tracking import keep_mlflow_quiet
from densecue.tracking.location import started_by

if TYPE_CHECKING:
    from pandas import DataFrame

    from densecue.inference.captioner import Captioner


Arguments = ParamSpec("Arguments")
Outcome = TypeVar("Outcome")
_Settings = Mapping[str, Any] | None

_LAST_LINES = 30


@dataclass(frozen=True, repr=False)
class _Summarised:
    summary: dict[str, Any]
    """The command's whole JSON."""


class PreparedData(_Summarised):
    @property
    def card(self) -> str | None:
        """The card that was written for a folder of videos."""
        return self.summary.get("card")

    def __repr__(self) -> str:
        return f"PreparedData(card={self.card!r})"


class Evaluation(_Summarised):
    @property
    def predictions(self) -> str:
        """The file."""
        return str(self.summary["predictions"])

    @property
    def scores(self) -> dict[str, float]:
        computed = next(iter(self.summary.get("by_video", {}).values()), ())
        return {name: self.summary[name] for name in computed}

    @property
    def by_video(self) -> DataFrame:
        from pandas import DataFrame

        scores = self.summary.get("by_video", {})
        return DataFrame.from_dict(scores, orient="index").rename_axis("video")

    def __repr__(self) -> str:
        return f"Evaluation(scores={self.scores}, predictions={self.predictions!r})"


class TrainingResult(_Summarised):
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
    card: AnyPath,
    settings: _Settings = None,
    *,
    annotations: AnyPath | Sequence[AnyPath] = (),
    output: AnyPath = "runs",
    workers: int | None = None,
) -> PreparedData:
    """Check a data set and write its shards. `card` may be a folder of videos."""
    from densecue.jobs import prepare_job

    files = [annotations] if isinstance(annotations, str | os.PathLike) else annotations
    names = [os.fspath(file) for file in files]
    job, given = prepare_job.prepare, _plain(settings)
    done = call(job, os.fspath(card), given, annotations=names, output=output, workers=workers)
    return PreparedData(done.summary)


def train(
    recipe: AnyPath,
    settings: _Settings = None,
    *,
    output: AnyPath = "runs",
    name: str | None = None,
) -> TrainingResult:
    """Train one model and register it. The same call continues a run that was interrupted."""
    from densecue.jobs import train_job

    done = call(train_job.train, os.fspath(recipe), _plain(settings), output, name)
    return TrainingResult(done.summary)


def tune(
    space: AnyPath,
    settings: _Settings = None,
    *,
    output: AnyPath = "runs",
    name: str | None = None,
    retry_failed: bool = False,
) -> SearchResult:
    """Search settings, and register the best model. The same call continues a search."""
    from densecue.jobs import tune_job

    done = call(tune_job.tune, os.fspath(space), _plain(settings), output, name, retry_failed)
    return SearchResult(done.summary["searches"][0])


def evaluate(
    model: AnyPath,
    settings: _Settings = None,
    *,
    split: str | None = None,
    videos: AnyPath | None = None,
    protocol: ScoringProtocol | None = None,
    metrics: Sequence[str] | None = None,
    tokenizer: ScoringTokenizer = "auto",
    predictions: AnyPath | None = None,
    diagnostics: bool = False,
    baselines: bool = True,
    log: bool = True,
    windows: bool = True,
    allow: Allow = (),
    device: str | None = None,
    precision: str | None = None,
    output: AnyPath = "runs",
) -> Evaluation:
    """Predict a split and score it. `videos` lists a hidden test set, which is only predicted."""
    from densecue.jobs import evaluate_job

    done = call(
        evaluate_job.evaluate,
        os.fspath(model),
        _plain(settings),
        split=split,
        videos=videos,
        protocol=protocol,
        metrics=[metrics] if isinstance(metrics, str) else metrics,
        tokenizer=tokenizer,
        predictions=predictions,
        diagnostics=diagnostics,
        baselines=baselines,
        log=log,
        windows=windows,
        allow=allow,
        device=device,
        precision=precision,
        output=output,
    )
    return Evaluation(done.summary)


def load(
    model: AnyPath,
    *,
    output: AnyPath = "runs",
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


def call(
    job: Callable[Arguments, Outcome], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Outcome:
    """The job's result. Its log goes to the caller's `densecue` loggers."""
    request, outcome = pickle.dumps(partial(job, *args, **kwargs)), None
    with (
        tempfile.TemporaryFile("w+", errors="replace") as printed,
        subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import answer; answer()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=printed,
            env=_environment(),
            # Ctrl-C then reaches it once, through its standard input, and not twice.
            start_new_session=True,
        ) as process,
    ):
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            with suppress(BrokenPipeError, EOFError, pickle.UnpicklingError):  # It has died.
                process.stdin.write(request)
                process.stdin.flush()
                while isinstance(message := pickle.load(process.stdout), logging.LogRecord):
                    logger = logging.getLogger(message.name)
                    logger.log(message.levelno, "%s", printable(message.msg))
                outcome = message
            process.wait()
        finally:
            process.communicate()
        printed.seek(0)
        last_lines = printed.read().splitlines()[-_LAST_LINES:]
    if outcome is None:
        heading = f"densecue.{job.__name__} ended with the code {process.returncode}:"
        raise DensecueError("\n".join([heading, *last_lines]))
    if isinstance(outcome, DensecueError):
        raise outcome
    return cast(Outcome, outcome)


def _environment() -> dict[str, str]:
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    # Looked up and not imported: only a caller that has Ray running is of interest.
    ray = sys.modules.get("ray")
    if ray and ray.is_initialized():
        variables.setdefault("RAY_ADDRESS", ray.get_runtime_context().gcs_address)
    return variables


class _Channel:
    """Standard output, kept from whatever libraries and their processes print."""

    def __init__(self) -> None:
        self._stream = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def put_nowait(self, message: Any) -> None:
        # The caller may be gone, and the job must still end in good order.
        with suppress(BrokenPipeError):
            self._stream.write(pickle.dumps(message))
            self._stream.flush()


def _stop_with_caller() -> None:
    """The caller closes this pipe when it is interrupted, and the system does if it is killed."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def answer() -> None:
    """The job's side of `call`."""
    channel, logger = _Channel(), logging.getLogger("densecue")
    logger.handlers, logger.propagate = [QueueHandler(cast(Any, channel))], False
    logger.setLevel(logging.INFO)
    keep_mlflow_quiet()
    job = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_stop_with_caller, daemon=True).start()
    try:
        with started_by([f"densecue.{job.func.__name__}", *map(str, job.args)]):
            channel.put_nowait(job())
    except (DensecueError, OSError) as error:
        kind = InputError if isinstance(error, InputError) else DensecueError
        channel.put_nowait(kind(without_secrets(str(error))))
