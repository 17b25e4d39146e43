"""`train` and `import`: make a model from a recipe, or from another project's checkpoint."""

import logging
import shlex
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from densecue import storage
from densecue.config import catalog
from densecue.config.card import TRAIN_SPLIT
from densecue.config.recipe import Recipe
from densecue.distributed.cluster import ray_session
from densecue.errors import DensecueError, InputError
from densecue.families import get_family, load_recipe, stages
from densecue.files import user_path
from densecue.inference.bundle import Bundle
from densecue.jobs import AnyPath, Result, texts
from densecue.jobs.checks import JobData, Preflight
from densecue.runs.identity import Request, given_settings, run_identity
from densecue.runs.state import TOP, Entry, JobState
from densecue.runs.summary import run_summary
from densecue.runs.supervisor import tidy
from densecue.training.examples import steps_per_epoch

logger = logging.getLogger(__name__)

_VID2SEQ_RECIPE = "sali4vid-youcook2-stage1"
_AS_RELEASED = {"model.mask_padding": False}


@catalog.reading_once()
def train(
    recipe: str,
    settings: Mapping[str, Any],
    output: AnyPath,
    name: str | None = None,
    verbose: bool = False,
    dry_run: bool = False,
) -> Result:
    """Train a recipe, given by name or path, or continue its run."""
    # A search in a bucket leaves its winner's recipes there.
    if storage.is_remote(path := storage.local_path(recipe)):
        if not (storage.fetch(path.parent) or storage.fetch(path)):
            raise InputError(f"the recipe {recipe} does not exist")
        recipe = str(path)
    loaded, data = checked_recipe(recipe, settings, output, name)
    if dry_run:
        plan = planned(loaded, data)
        return Result(plan, texts.dry_run(plan))
    identity = run_identity(data.located(loaded), data.whole)
    given = given_settings("trainers", recipe, settings)
    with ray_session(verbose):
        summary = _run(loaded, data, Request(name, Path(recipe).stem, identity, given))
    return Result(summary, texts.training(summary, data.output))


def checked_recipe(
    recipe: str, settings: Mapping[str, Any], output: AnyPath, name: str | None = None
) -> tuple[Recipe, JobData]:
    """Load and size the recipe, prepare its data, and make every check that needs no Ray."""
    preflight = Preflight(output, name)
    loaded = load_recipe(
        recipe, settings, profile_of=preflight.profile, fit_to_start=preflight.fit_to_start
    )
    return loaded, preflight.check([loaded])


def planned(recipe: Recipe, data: JobData) -> dict[str, Any]:
    """What a dry run shows: the resolved settings, and what the run would do."""

    def videos(split: str) -> str:
        return f"{data.shards.split(split)['videos']} videos of {split}"

    settings, chain, validation = recipe.to_json(), stages(recipe), recipe.validation
    del settings["dataset"]["source"]
    count = data.shards.split(TRAIN_SPLIT)["videos"]
    plan = {
        "starts_from": chain[0].init_from or "new weights",
        "trains_on": videos(TRAIN_SPLIT),
        "stages": [
            {"epochs": s.train.last_epoch, "steps_per_epoch": steps_per_epoch(count, s.train)}
            for s in chain
        ],
        "selects_by": f"{validation.objective} on {videos(validation.selection_split)}"
        if validation.selects
        else f"nothing: epoch {recipe.train.last_epoch} is kept",
        "reports_on": videos(validation.split),
        "registers": recipe.model_name,
    }
    return {"settings": settings, "plan": plan}


def _run(recipe: Recipe, data: JobData, request: Request) -> dict[str, Any]:
    # These import Ray, which must first be imported inside `ray_session`.
    from densecue.distributed.resources import allocate, live_nodes
    from densecue.distributed.tuner import run_trials
    from densecue.jobs.lifecycle import ending, open_job

    allocation = allocate(recipe.resources, live_nodes())
    with open_job(recipe, data, allocation, request) as job:
        state = job.state
        entry = state.entries.get(TOP)
        if entry is None or entry.status != "finished":
            name, settings = state.folder.name, job.recipe.to_json()
            entry = state.begin(Entry(key=TOP, name=name, kind="run", settings=settings))
        with ending(state, entry):
            if entry.status == "running":
                logger.info("Training %s on %s", entry.name, allocation)
                run_trials(SingleRun(job.recipe, entry, state), job.context, state)
            tidy(state, [entry])
            job.score_for_reporting([entry])
            summary = job.summary(entry) | run_summary(state, entry, job.run_ids())
            return job.conclude(entry, summary)


class SingleRun:
    """The run as Tune's only trial, so that its reports take the same path as a search's."""

    def __init__(self, recipe: Recipe, entry: Entry, state: JobState) -> None:
        self._recipe, self._entry, self._state = recipe, entry, state
        self._has_started = False

    @property
    def is_done(self) -> bool:
        return self._entry.is_over

    def start_next(self) -> Entry | None:
        if self._has_started and self._entry.status != "interrupted":
            return None
        self._has_started = True
        return self._state.begin(self._entry)

    def recipe(self, entry: Entry) -> Recipe:
        return self._recipe

    def stops_job(self, entry: Entry, error: DensecueError) -> bool:
        return True

    def tell(self, entry: Entry, error: DensecueError | None) -> None:
        pass


def import_checkpoint(checkpoint: AnyPath, settings: Mapping[str, Any], to: AnyPath) -> Result:
    """`settings` change the recipe, whose card says only what features the checkpoint takes."""
    file, folder = user_path(checkpoint), user_path(to).absolute()
    if not file.is_file():
        raise InputError(f"the checkpoint {file} does not exist")
    if folder.exists():
        raise InputError(f"{folder} exists already. Give --to a new folder.")
    recipe = load_recipe(_VID2SEQ_RECIPE, _AS_RELEASED, settings)
    family, described = get_family(recipe.family), recipe.dataset.features
    if described.width is None:
        raise InputError("give the width of the checkpoint's features as dataset.features.width")
    features = described.model_dump(include={"encoder", "width", "fps"}) | {
        "normalized": bool(described.normalized),
        "trained_with_speech": recipe.reads_speech,
    }
    training = {"epoch": 0, "earlier_epochs": [], "imported_from": file.name}
    with tempfile.TemporaryDirectory() as scratch:
        # The temporary folder itself is closed to other users, and its copy would be too.
        assets = Path(scratch, "assets")
        assets.mkdir()
        family.assets_without_data(recipe.preparation(), described.width, assets)
        network = family.network(recipe, assets, pretrained=False)
        network.import_checkpoint(file)
        Bundle(folder, recipe, features, training).save(network.weights(), assets)
    lines = [
        f"Bundle: {folder}",
        f"It takes features of {features['encoder']} at {features['fps']} fps, and speech.",
        f"Next: densecue caption VIDEO --model {shlex.quote(str(folder))}",
    ]
    return Result({"bundle": str(folder), "features": features}, "\n".join(lines))
