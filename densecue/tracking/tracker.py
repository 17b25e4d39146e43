"""A small logger on MLflow's client, which only the driver uses, and links to its runs."""

import json
import logging
import os
import re
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from densecue import storage
from densecue.config.card import Card
from densecue.config.recipe import Recipe
from densecue.config.settings import flatten
from densecue.data.shards import Shards
from densecue.errors import DensecueError, InputError, without_secrets
from densecue.files import write_json
from densecue.runs.state import Status
from densecue.schema import valid_text
from densecue.tracking.location import ARTIFACTS, PORT, Location, relocate, source_tags
from densecue.training.job import Activity, EpochReport
from densecue.version import __version__

_MLFLOW_STATUS = {
    "finished": "FINISHED",
    "pruned": "KILLED",
    "failed": "FAILED",
    "interrupted": "KILLED",
}
_MAIN_SCORES = ("cider", "f1", "meteor", "soda_c")
_LIBRARIES = ("torch", "ray", "mlflow", "optuna", "transformers", "open_clip_torch", "numpy")
# Without it, the UI opens an experiment on its pages for generative AI.
_FOR_TRAINING = {"mlflow.experimentKind": "custom_model_development"}
_LONGEST_VALUE = 5000
_VIEW = "densecue"
_OBJECTIVE = "metrics.`best_objective`"
_HEADLINE = re.compile(rf"[^/]+_({'|'.join(_MAIN_SCORES)})")
_LATEST_RUNS = 200


def describe(error: Exception) -> str:
    return without_secrets(str(error)).partition("\n")[0]


def connect(location: Location) -> MlflowClient:
    # MLflow's own default keeps trying an absent server for minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    # It prints a traceback for each error of the database, which it then raises anyway.
    logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)
    try:
        # Two commands that start together would both create SQLite's tables.
        with FileLock(location.output / ".mlflow.lock") if location.is_embedded else nullcontext():
            client = MlflowClient(location.uri, location.uri)
            client.search_registered_models(max_results=1)
            if location.is_in_output:
                relocate(location.output)
    except Exception as error:  # HTTP, SQL and URI errors share no base class.
        reason = describe(error).replace(without_secrets(location.uri), location.shown)
        remedy = "" if location.is_embedded else " Start it, or correct MLFLOW_TRACKING_URI."
        if isinstance(error, MlflowException) and error.get_http_status_code() in (401, 403):
            reason = f"it needs a login, or refuses this one ({reason})"
            remedy = " Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
        raise InputError(
            f"cannot open the MLflow store {location.shown}: {reason}.{remedy}"
        ) from None
    return client


def installed_versions(*names: str) -> dict[str, str]:
    versions = {}
    for name in names:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


class Run:
    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self._client, self.id = client, run_id

    def log_settings(self, settings: Mapping[str, Any]) -> None:
        params = [Param(k, str(v)[:_LONGEST_VALUE]) for k, v in flatten(settings).items()]
        self._client.log_batch(self.id, params=params)

    def log_recipe(self, recipe: Recipe) -> None:
        settings = recipe.to_json()
        self.log_json("recipe.json", settings)
        del settings["dataset"]["source"]
        self.log_settings(settings)

    def log_json(self, name: str, content: dict[str, Any]) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            write_json(Path(scratch, name), content)
            self.log_file(Path(scratch, name))

    def log_epoch(self, report: EpochReport, recipe: Recipe) -> None:
        values = {
            **{f"loss/{name}": value for name, value in report.losses.items()},
            **score_metrics(recipe.validation.selection_split, report.scores, recipe),
            "epoch": report.epoch,
            **({"objective": report.objective} if report.scores else {}),
            "best_objective": report.best_objective,
            "best_epoch": report.best_epoch,
            "learning_rate": report.learning_rate,
            "seconds/training": report.training_seconds,
            "seconds/validation": report.validation_seconds,
        }
        if report.best_epoch == report.epoch:
            values |= score_metrics("best", report.scores, recipe)
        self.log_metrics(values, report.epoch, report.ended)

    def log_activity(self, activity: Activity) -> None:
        metrics = [
            Metric(f"step/{name}", value, int(report.ended * 1000), report.step)
            for report in activity.steps
            for name, value in report.values.items()
        ]
        now = int(time.time() * 1000)
        metrics += [
            Metric(f"system/{k}", v, now, activity.done) for k, v in activity.system.items()
        ]
        if metrics:
            self._client.log_batch(self.id, metrics)
        for samples in activity.samples:
            with tempfile.TemporaryDirectory() as scratch:
                file = Path(scratch, "samples", f"epoch-{samples.epoch:03}.txt")
                file.parent.mkdir()
                file.write_text(valid_text(samples.text), encoding="utf-8")
                self.log_file(file.parent)

    def log_dataset(self, card: Card, shards: Shards, context: str) -> None:
        sizes = {
            name: {"videos": split["videos"], "events": split["events"]}
            for name, split in shards.manifest["splits"].items()
        }
        source = json.dumps({"uri": card.root})
        dataset = Dataset(card.label, shards.fingerprint, "local", source, None, json.dumps(sizes))
        tags = [InputTag("mlflow.data.context", context)]
        self._client.log_inputs(self.id, [DatasetInput(dataset, tags)])

    def log_metrics(self, values: Mapping[str, float], step: int = 0, at: float = 0.0) -> None:
        """Logging the same values at the same time again adds nothing."""
        when = int((at or time.time()) * 1000)
        self._client.log_batch(self.id, [Metric(k, v, when, step) for k, v in values.items()])

    def log_file(self, path: Path) -> None:
        # The client remembers a run's address by its id alone, which a copied store shares.
        address = self._client.get_run(self.id).info.artifact_uri
        artifacts = get_artifact_repository(address, tracking_uri=self._client.tracking_uri)
        if path.is_dir():
            artifacts.log_artifacts(str(path), path.name)
        else:
            artifacts.log_artifact(str(path))

    def tag(self, name: str, value: str) -> None:
        self._client.set_tag(self.id, name, value[:_LONGEST_VALUE])

    def set_status(self, status: Status, error: str | None, ended: float | None) -> None:
        if error:
            self.tag("error", without_secrets(error))
        elif "error" in self._client.get_run(self.id).data.tags:
            self._client.delete_tag(self.id, "error")
        if status == "running":
            self._client.update_run(self.id, "RUNNING")
        else:
            when = int((ended or time.time()) * 1000)
            self._client.set_terminated(self.id, _MLFLOW_STATUS[status], when)
        # MLflow has one status for both pruned and interrupted. Last, since it marks the rest done.
        self.tag("status", status)


def score_metrics(group: str, scores: Mapping[str, float], recipe: Recipe) -> dict[str, float]:
    """Names such as `val/activitynet/cider`: a score means nothing without its protocol."""
    segments = "true_segments/" if recipe.needs_segments else ""
    return {f"{group}/{recipe.validation.protocol}/{segments}{k}": v for k, v in scores.items()}


def reporting_metrics(
    scores: Mapping[str, Mapping[str, float] | None], recipe: Recipe
) -> dict[str, float]:
    """`scores` are on the reporting split, by who earned them: `reporting` is the model.

    Its main ones come again as `val_cider` and so on: a column in the UI shows only 14 letters.
    """
    split, own = recipe.validation.split, scores.get("reporting") or {}
    segments = "_true_segments" if recipe.needs_segments else ""
    metrics = {f"{split}_{name}{segments}": own[name] for name in _MAIN_SCORES if name in own}
    for who, values in scores.items():
        metrics |= score_metrics(f"{who}/{split}", values or {}, recipe)
    return metrics


class Tracker:
    """All runs on one data set share an experiment, so that families can be compared."""

    def __init__(self, location: Location) -> None:
        if location.is_embedded and storage.is_remote(location.output):
            raise InputError(
                "MLflow's own store cannot lie in a bucket. Set MLFLOW_TRACKING_URI to a server."
            )
        self.location = location
        self.client = connect(location)
        self._source = source_tags()

    def start_run(
        self,
        name: str,
        recipe: Recipe,
        shards: Shards,
        own_tags: Mapping[str, str] | None = None,
        started: float | None = None,
    ) -> Run:
        versions = {"densecue": __version__, "python": sys.version.split()[0]}
        versions |= installed_versions(*_LIBRARIES, "faiss-cpu", "faiss-gpu", "pycocoevalcap")
        tags = {
            "family": recipe.family,
            "dataset": recipe.dataset.label,
            "data_fingerprint": shards.fingerprint,
            "protocol": recipe.validation.protocol,
            "objective": recipe.validation.objective,
            "selection_split": recipe.validation.selection_split,
            **{f"version.{library}": version for library, version in versions.items()},
            **{k: v[:_LONGEST_VALUE] for k, v in {**self._source, **(own_tags or {})}.items()},
        }
        when = int((started or time.time()) * 1000)
        run = self.client.create_run(self.experiment(recipe.dataset), when, tags, name)
        return Run(self.client, run.info.run_id)

    def experiment(self, card: Card) -> str:
        found = self.client.get_experiment_by_name(card.label)
        if found is None:
            # Without a server, MLflow would put artifacts under the working directory.
            folder = self.location.output / ARTIFACTS / card.name
            artifacts = storage.address(folder) if storage.is_remote(folder) else folder.as_uri()
            try:
                return self.client.create_experiment(
                    card.label, None if self.location.is_server else artifacts, _FOR_TRAINING
                )
            except MlflowException:
                # Another command may have made it a moment ago.
                found = self.client.get_experiment_by_name(card.label)
                if found is None:
                    raise
        if found.lifecycle_stage != "active":
            raise InputError(
                f"the MLflow experiment {card.label!r} was deleted but keeps its name. Bring it "
                f"back with `mlflow experiments restore -x {found.experiment_id}`."
            )
        return str(found.experiment_id)


def runs_url(location: Location, experiment: str, port: int = PORT) -> str:
    home = location.shown.rstrip("/") if location.is_server else f"http://127.0.0.1:{port}"
    query = f"workflowType=machine_learning&viewStateShareKey={_VIEW}"
    return f"{home}/#/experiments/{experiment}/runs?{query}"


def save_view(client: MlflowClient, experiment: str) -> None:
    """A link cannot choose the columns of MLflow's table, but it can name a view that does."""
    runs = client.search_runs([experiment], max_results=_LATEST_RUNS)
    scores = sorted({n for run in runs for n in run.data.metrics if _HEADLINE.fullmatch(n)})
    columns = ["attributes.`Source`", _OBJECTIVE, *(f"metrics.`{name}`" for name in scores)]
    columns += ["tags.`family`", "tags.`protocol`"]
    view = {"orderByKey": _OBJECTIVE, "orderByAsc": False, "selectedColumns": columns}
    client.set_experiment_tag(experiment, f"mlflow.sharedViewState.{_VIEW}", json.dumps(view))


def experiment_links(client: MlflowClient, location: Location, port: int) -> dict[str, str]:
    """For each data set."""
    links = {}
    for experiment in client.search_experiments(order_by=["name"]):
        number = experiment.experiment_id
        if client.search_runs([number], "tags.family LIKE '%'", max_results=1):
            save_view(client, number)
            links[experiment.name] = runs_url(location, number, port)
    return links


def log_evaluation(
    location: Location,
    model: str,
    recipe: Recipe,
    shards: Shards,
    scores: Mapping[str, Mapping[str, float]],
    predictions: Path,
    tags: Mapping[str, str],
) -> dict[str, str]:
    """`recipe` has the card, split and protocol as evaluated. `scores` is by who earned them."""
    tracker, split = Tracker(location), recipe.validation.split
    try:
        tags = {"kind": "evaluation", "model": model, **tags}
        run = tracker.start_run(f"evaluate {recipe.model_name} on {split}", recipe, shards, tags)
        run.log_recipe(recipe)
        run.log_dataset(recipe.dataset, shards, "evaluation")
        run.log_metrics(reporting_metrics(scores, recipe))
        run.log_file(predictions)
        run.set_status("finished", None, None)
        experiment = tracker.experiment(recipe.dataset)
        save_view(tracker.client, experiment)
    except Exception as error:  # HTTP, SQL and storage errors share no base class.
        raise DensecueError(f"{location.shown} did not take it: {describe(error)}") from None
    return {"run_id": run.id, "runs_url": runs_url(location, experiment)}


def log_file(location: Location, run_id: str, path: Path) -> None:
    """The file replaces any artifact of its name."""
    location.require_existing()
    client = connect(location)
    try:
        Run(client, run_id).log_file(path)
    except Exception as error:  # HTTP, SQL and storage errors share no base class.
        raise DensecueError(
            f"{location.shown} did not take {path.name}: {describe(error)}"
        ) from None
