"""Register bundles as self-contained models, keep the `champion` alias, and fetch them again."""

import os
import re
import shutil
import tempfile
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from warnings import catch_warnings, filterwarnings

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, DataType, Schema
from mlflow.types.schema import Array, Object, Property
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from densecue import plugins
from densecue.config.recipe import Recipe
from densecue.errors import CrashError, InputError, without_secrets
from densecue.inference.bundle import Bundle
from densecue.runs.champion import Verdict
from densecue.tracking.location import Location
from densecue.tracking.tracker import (
    Run,
    Tracker,
    connect,
    describe,
    installed_versions,
    score_metrics,
)

CHAMPION = "champion"
_WON, _REASON = "became_champion", "champion_reason"
_BY_HAND = "it was promoted"

# Only `distributed` and `search` import these, and a model uses neither.
_FOR_TRAINING_ALONE = ("ray", "optuna")

_EVENT = Object(
    [
        Property("timestamp", Array(DataType.double)),
        Property("sentence", DataType.string),
        Property("confidence", DataType.double, required=False),
        Property("notes", Array(DataType.string), required=False),
    ]
)

# With an input schema, MLflow would recast each request as a table: that refuses a lone video
# which is not in a list, and drops a misspelt field in silence. The model checks its input itself.
SIGNATURE = ModelSignature(outputs=Schema([ColSpec(Array(_EVENT), "events")]))

Judge = Callable[[str, str], Verdict]
"""Takes the champion's URI, and its name in a sentence."""


@dataclass(frozen=True)
class Registration:
    name: str
    version: int
    is_champion: bool
    reason: str
    """Why the alias did or did not move."""

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.version}"


@contextmanager
def _as_default_store(location: Location) -> Iterator[None]:
    """MLflow resolves `models:/` through its global settings, whatever a client was given."""
    variable = os.environ.get("MLFLOW_TRACKING_URI")
    before = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    mlflow.set_tracking_uri(location.uri)
    try:
        yield
    finally:
        # Left as a global, a URI from the environment would outlive a change to that variable.
        mlflow.set_tracking_uri(None if before == variable else before)  # type: ignore[arg-type]
        if variable is not None:
            os.environ["MLFLOW_TRACKING_URI"] = variable


def register(tracker: Tracker, run: Run, bundle: Bundle, judge: Judge) -> Registration:
    """A run has one version at most. If an earlier try was cut short, this one completes it."""
    client, name = tracker.client, bundle.recipe.model_name
    lock = FileLock(tracker.location.output / ".registry.lock")
    with lock, _as_default_store(tracker.location):
        found = [v for v in client.search_model_versions(f"run_id = '{run.id}'") if v.name == name]
        number = str((found[0] if found else _create_version(tracker, run, bundle)).version)
    while True:
        holder, tags = _holder(client, name), client.get_model_version(name, number).tags
        if _REASON in tags:
            reason = _standing(tags, number, holder)
            return Registration(name, int(number), holder == number, reason)
        label = f"version {holder}"
        if holder in (None, number):
            verdict = Verdict(True, "no version held it")
        elif _is_promoted(client, name, holder):
            verdict = Verdict(False, f"{label} was promoted, which holds until the next promote")
        else:
            try:
                verdict = judge(f"models:/{name}/{holder}", label)
            except (CrashError, InputError) as error:
                # Nothing is recorded, so repeating the command compares the two again.
                reason = f"it could not be compared with {label}: {describe(error).rstrip('.')}"
                return Registration(name, int(number), False, reason)
        with lock:
            # A promote, or another job, may have come while the models were scored.
            if holder != _holder(client, name):
                continue
            if verdict.wins and holder not in (None, number) and _is_promoted(client, name, holder):
                continue
            _record(client, name, number, holder, verdict)
        return Registration(name, int(number), verdict.wins, verdict.reason)


def _holder(client: MlflowClient, name: str) -> str | None:
    number = client.get_registered_model(name).aliases.get(CHAMPION)
    return None if number is None else str(number)


def _is_promoted(client: MlflowClient, name: str, holder: str | None) -> bool:
    """Whether a person gave it the alias: by `promote`, or in MLflow after it had lost."""
    tags = client.get_model_version(name, str(holder)).tags
    return tags.get(_REASON) == _BY_HAND or tags.get(_WON) == "false"


def _standing(tags: Mapping[str, str], number: str, holder: str | None) -> str:
    """The reason for a version whose turn has passed."""
    if (tags.get(_WON) == "true") == (holder == number):
        return tags[_REASON]
    return _BY_HAND if holder == number else "the alias has been moved since it was registered"


def _record(
    client: MlflowClient, name: str, number: str, holder: str | None, verdict: Verdict
) -> None:
    verdicts = {number: verdict}
    if verdict.wins:
        client.set_registered_model_alias(name, CHAMPION, number)
        if holder not in (None, number):
            verdicts[str(holder)] = Verdict(False, f"version {number} has taken the alias from it")
    for version, each in verdicts.items():
        client.set_model_version_tag(name, version, _WON, str(each.wins).lower())
        client.set_model_version_tag(name, version, _REASON, each.reason)


def _create_version(tracker: Tracker, run: Run, bundle: Bundle) -> ModelVersion:
    client, recipe, name = tracker.client, bundle.recipe, bundle.recipe.model_name
    source, model_id = _log_model(tracker, run, bundle)
    tags = {
        "score": repr(bundle.training["objective"]),
        "epoch": str(bundle.training["epoch"]),
        "split": recipe.validation.selection_split,
        "references_fingerprint": bundle.training["references_fingerprint"],
        "data_fingerprint": bundle.training["data_fingerprint"],
        "objective": recipe.validation.objective,
        "protocol": recipe.validation.protocol,
        "segments": "true" if recipe.needs_segments else "predicted",
        "synthetic": str(recipe.dataset.synthetic).lower(),
    }
    description = f"{recipe.family} trained on {recipe.dataset.label}"
    try:
        client.create_registered_model(name, description=description)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    return client.create_model_version(
        name, source, run.id, tags, description=description, model_id=model_id
    )


def requirements(recipe: Recipe) -> list[str]:
    """densecue's own dependencies at their installed versions. Its code travels in the model."""
    # A source tree that Ray has shipped is not installed, and an editable install may be stale.
    project = Path(__file__).parents[2] / "pyproject.toml"
    own = tomllib.loads(project.read_text("utf-8")).get("project", {}) if project.is_file() else {}
    lines = own["dependencies"] if own.get("name") == "densecue" else metadata.requires("densecue")
    added = plugins.distributions(plugins.FAMILIES, recipe.family)
    added += plugins.distributions(plugins.ADDED_METRICS, *recipe.validation.computed)
    pinned = []
    # Each release of torchvision, which timm needs, fits only one of torch.
    for needed in map(Requirement, dict.fromkeys([*(lines or ()), "torchvision", *added])):
        if needed.name in _FOR_TRAINING_ALONE or (needed.marker and not needed.marker.evaluate()):
            continue
        # A local label such as +cpu names a build that package indexes do not have.
        version = installed_versions(needed.name).get(needed.name, "").partition("+")[0]
        needed.specifier = SpecifierSet(f"=={version}") if version else needed.specifier
        pinned.append(str(needed))
    return pinned


def _log_model(tracker: Tracker, run: Run, bundle: Bundle) -> tuple[str, str]:
    """Save the pyfunc as one of the run's models. Returns its address and its id."""
    client = tracker.client
    experiment = client.get_run(run.id).info.experiment_id
    # MLflow refuses a dot in a logged model's name, though not in a registered model's.
    name = bundle.recipe.model_name.replace(".", "_")
    model = client.create_logged_model(experiment, name, run.id)
    with tempfile.TemporaryDirectory(dir=tracker.location.output) as scratch, catch_warnings():
        # With an example, saving would load the whole model to try it.
        filterwarnings("ignore", ".*An input example was not provided")
        code = Path(scratch, "densecue")
        package = Path(__file__).parents[1]
        shutil.copytree(package, code, ignore=shutil.ignore_patterns("__pycache__", "_catalog"))
        mlflow.pyfunc.save_model(
            str(Path(scratch, "model")),
            loader_module="densecue.tracking.pyfunc",
            data_path=str(bundle.folder),
            code_paths=[str(code)],
            pip_requirements=requirements(bundle.recipe),
            signature=SIGNATURE,
        )
        client.log_model_artifacts(model.model_id, str(Path(scratch, "model")))
    client.finalize_logged_model(model.model_id, "READY")
    client.log_outputs(run.id, [LoggedModelOutput(model.model_id, bundle.training["epoch"])])
    run.log_metrics(
        score_metrics("registered", bundle.training["scores"], bundle.recipe),
        bundle.training["epoch"],
    )
    return f"models:/{model.model_id}", model.model_id


def promote(uri: str, location: Location) -> tuple[Registration, int | None]:
    """Give the alias to a version until the next promote. Also returns the one that had it."""
    if not (named := re.fullmatch(r"models:/([^/]+)/(\d+)", uri)):
        raise InputError(f"expected a model's version, such as models:/mccl-demo/2, not {uri}")
    name, number = named[1], str(int(named[2]))
    location.require_existing()
    client = connect(location)
    try:
        with FileLock(location.output / ".registry.lock"):
            client.get_model_version(name, number)
            holder = _holder(client, name)
            _record(client, name, number, holder, Verdict(True, _BY_HAND))
    except MlflowException as error:
        raise InputError(f"cannot promote {uri} in {location.shown}: {describe(error)}") from None
    return Registration(name, int(number), True, _BY_HAND), int(holder) if holder else None


def download(uri: str, location: Location, folder: Path) -> None:
    location.require_existing()
    connect(location)
    try:
        with _as_default_store(location):
            mlflow.artifacts.download_artifacts(
                uri, dst_path=str(folder), tracking_uri=location.uri, registry_uri=location.uri
            )
    except (MlflowException, OSError) as error:
        reason = without_secrets(str(error))
        raise InputError(f"cannot fetch {uri} from {location.shown}: {reason}") from None
