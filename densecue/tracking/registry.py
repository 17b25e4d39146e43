"""Register bundles as self-contained models, keep the `champion` alias, and fetch them again."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from warnings import catch_warnings, filterwarnings

import mlflow
from filelock import FileLock
from mlflow.entities import LoggedModelOutput
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

import densecue
from densecue import plugins
from densecue.errors import InputError, without_secrets
from densecue.inference.bundle import Bundle
from densecue.tracking.location import Location
from densecue.tracking.runs import (
    Run,
    Tracker,
    connect,
    describe,
    installed_versions,
    score_metrics,
)
from densecue.tracking.signature import SIGNATURE

CHAMPION = "champion"
_WON, _REASON = "became_champion", "champion_reason"
_BY_HAND = "it was promoted"

# What prediction imports. densecue itself travels inside the model.
_REQUIREMENTS = (
    *("mlflow", "torch", "transformers", "faiss-cpu", "faiss-gpu", "numpy", "scipy"),
    *("safetensors", "pydantic", "pyyaml", "pyarrow", "filelock"),
    *("av", "pillow", "timm", "open_clip_torch", "torchvision"),
)
# Scores compare only where all of these agree.
_SELECTION = {
    "references_fingerprint": "selection split",
    "objective": "objective",
    "protocol": "protocol",
    "segments": "source of segments",
    "synthetic": "kind of data (synthetic or real)",
}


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


def register(tracker: Tracker, run: Run, bundle: Bundle) -> Registration:
    """A run has one version at most. If an earlier try was cut short, this one completes it."""
    client, name = tracker.client, bundle.recipe.model_name
    with FileLock(tracker.location.output / ".registry.lock"), _as_default_store(tracker.location):
        found = client.search_model_versions(f"name = '{name}' and run_id = '{run.id}'")
        version = found[0] if found else _create_version(tracker, run, bundle)
        number, tags = str(version.version), client.get_model_version(name, version.version).tags
        # Read last: the lock holds only for this output folder, and MLflow has no atomic swap.
        holder = str(client.get_registered_model(name).aliases.get(CHAMPION, ""))
        if _REASON in tags or holder == number:
            reason = tags.get(_REASON, "it has held the alias since it was registered")
            if tags.get(_WON) == "true" and holder != number:
                reason = "the alias has been moved since it was registered"
            return Registration(name, int(number), holder == number, reason)
        wins, reason = True, "no version held it"
        if holder:
            held = client.get_model_version(name, holder).tags
            wins, reason = _challenge(tags, held, f"version {holder}")
        if wins:
            client.set_registered_model_alias(name, CHAMPION, number)
        client.set_model_version_tag(name, number, _WON, str(wins).lower())
        client.set_model_version_tag(name, number, _REASON, reason)
    return Registration(name, int(number), wins, reason)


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


def _challenge(new: Mapping[str, str], old: Mapping[str, str], holder: str) -> tuple[bool, str]:
    differences = [
        f"{meaning} ({old.get(tag, 'not recorded')}, against {new[tag]} here)"
        for tag, meaning in _SELECTION.items()
        if old.get(tag) != new[tag]
    ]
    if differences or "score" not in old:
        other = " and another ".join(differences or ["method"])
        return False, f"{holder} was chosen with another {other}, so the scores do not compare"
    score, best = float(new["score"]), float(old["score"])
    verb = "beats" if score > best else "does not beat"
    measure = f"{new['objective']} ({new['protocol']} protocol)"
    return score > best, f"{measure} of {score:.2f} {verb} the {best:.2f} of {holder}"


def _log_model(tracker: Tracker, run: Run, bundle: Bundle) -> tuple[str, str]:
    """Save the pyfunc as one of the run's models. Returns its address and its id."""
    client = tracker.client
    experiment = client.get_run(run.id).info.experiment_id
    model = client.create_logged_model(experiment, bundle.recipe.model_name, run.id)
    # A local label such as +cpu names a build that package indexes do not have.
    added = plugins.distributions(plugins.FAMILIES, bundle.recipe.family)
    added += plugins.distributions(plugins.ADDED_METRICS, *bundle.recipe.validation.computed)
    versions = installed_versions(*_REQUIREMENTS, *added)
    requirements = [f"{name}=={version.partition('+')[0]}" for name, version in versions.items()]
    with tempfile.TemporaryDirectory(dir=tracker.location.output) as scratch, catch_warnings():
        # With an example, saving would load the whole model to try it.
        filterwarnings("ignore", ".*An input example was not provided")
        code = Path(scratch, "densecue")
        package = Path(densecue.__file__).parent
        shutil.copytree(package, code, ignore=shutil.ignore_patterns("__pycache__", "_catalog"))
        mlflow.pyfunc.save_model(
            str(Path(scratch, "model")),
            loader_module="densecue.tracking.pyfunc",
            data_path=str(bundle.folder),
            code_paths=[str(code)],
            pip_requirements=requirements,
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
    """Give the alias to a version, whatever its score. Also returns the version that had it."""
    if not (named := re.fullmatch(r"models:/([^/@]+)/(\d+)", uri)):
        raise InputError(f"expected a model's version, such as models:/mccl-demo/2, not {uri}")
    name, number = named[1], str(int(named[2]))
    location.require_existing()
    client = connect(location)
    try:
        with FileLock(location.output / ".registry.lock"):
            client.get_model_version(name, number)
            holder = client.get_registered_model(name).aliases.get(CHAMPION)
            client.set_registered_model_alias(name, CHAMPION, number)
            client.set_model_version_tag(name, number, _WON, "true")
            client.set_model_version_tag(name, number, _REASON, _BY_HAND)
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
