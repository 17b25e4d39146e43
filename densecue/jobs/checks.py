"""What `train` and `tune` refuse before Ray starts: first by the settings, then by the data."""

import logging
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from densecue import storage
from densecue.config.card import Card
from densecue.config.objective import objective_weights
from densecue.config.recipe import MODEL_URIS, SPLIT_SETTINGS, Recipe
from densecue.config.settings import flatten
from densecue.data.prepare import locate, prepare_shards
from densecue.data.profile import Profile, too_few_frames
from densecue.data.shards import Shards
from densecue.data.sources import require_files
from densecue.errors import InputError
from densecue.families import get_family, stages
from densecue.families.corpus import TrainingCorpus, local_text_encoder
from densecue.jobs import AnyPath, starts
from densecue.metrics import choose_tokenizer, require_objective, unavailable_metrics
from densecue.retrieval import StoreSettings
from densecue.schema import JAVA_METRICS, METRICS, ScoringTokenizer
from densecue.training.faults import naming_faults
from densecue.training.preparation import check_limits, label_settings

logger = logging.getLogger(__name__)

_RESERVED = ("artifacts", "cache", "captions", "datasets", "evaluations", "mlflow.db", "shards")
_LONGEST_NAME = 200


@dataclass(frozen=True)
class JobData:
    """A job's data set, prepared and verified."""

    output: Path
    card: Card
    """With generated data in place."""
    whole: Shards
    shards: Shards
    """With the tuning split held out."""

    def located(self, recipe: Recipe) -> Recipe:
        return recipe.model_copy(update={"dataset": self.card})


class Preflight:
    """Sizes and checks a command's recipes. It writes or verifies each card's shards once."""

    def __init__(self, output: AnyPath, name: str | None = None) -> None:
        check_name(name)
        self._output = storage.output_path(output)
        storage.require_claimable(self._output)
        self._shards: dict[str, Shards] = {}
        self._profiles: dict[Path, Profile] = {}

    @cached_property
    def output(self) -> Path:
        """It is made at first use, so that a wrong setting leaves no folder behind."""
        return storage.output_folder(self._output)

    def _shards_of(self, card: Card) -> Shards:
        if (key := card.model_dump_json()) not in self._shards:
            with naming_faults(self.output):
                self._shards[key] = prepare_shards(card, self.output)
        return self._shards[key]

    def profile(self, card: Card) -> Profile:
        """What sizes the `auto` settings."""
        shards = self._shards_of(card)
        if shards.folder not in self._profiles:
            self._profiles[shards.folder] = Profile.of(shards)
            logger.info("%s", self._profiles[shards.folder].describe())
        return self._profiles[shards.folder]

    def fit_to_start(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        return starts.fit_to_start(self._output, values)

    def check(self, recipes: Sequence[Recipe]) -> JobData:
        """`recipes` are a run's one, or a search's first trials, which share their data."""
        for recipe in recipes:
            check_recipe(recipe)
        whole = self._shards_of(recipes[0].dataset)
        with naming_faults(self.output):
            card = locate(recipes[0].dataset, self.output)
            chains = [stages(recipe.model_copy(update={"dataset": card})) for recipe in recipes]
            for stage in (stage for chain in chains for stage in chain):
                _require_speech(stage, whole)
                _require_text_encoder(stage, whole, self.output)
            if problem := too_few_frames(whole):
                recipes[0].refuse("short_events", problem)
            shards = starts.check_and_hold_out([chain[0] for chain in chains], whole)
            _require_scorable(recipes[0], shards)
            for chain in chains:
                starts.require_same_assets(chain, shards, self.output)
            for recipe in {repr(label_settings(c[-1])): c[-1] for c in chains}.values():
                check_limits(recipe, shards)
        return JobData(self.output, card, whole, shards)


def check_name(name: str | None) -> None:
    """It names a folder, here or in a bucket."""
    if name is None:
        return
    # Marks and joiners are part of the spelling in many scripts.
    odd = [
        c for c in name if unicodedata.category(c)[0] not in "LMN" and c not in " ._-\u200c\u200d"
    ]
    if odd or not name or name[0] in " .-" or name[-1] == " ":
        raise InputError(
            f"--name {name!r}: use letters of any script, digits, spaces, dots, dashes and "
            "underscores, with a letter or a digit first and no space last"
        )
    if name.casefold() in _RESERVED:
        raise InputError(f"--name {name}: the output folder keeps that name for itself")
    if len(name.encode()) > _LONGEST_NAME:
        raise InputError(f"--name {name} is longer than {_LONGEST_NAME} bytes")


def check_recipe(recipe: Recipe) -> None:
    """The checks that read no data."""
    require_files(recipe.dataset)
    chain, encoder = stages(recipe), recipe.dataset.text_encoder
    files, weights = _outside_files(chain), Path(encoder.clip_weights)
    # A single word is one of open_clip's tags, and no file.
    if encoder.kind == "open_clip" and (weights.suffix or len(weights.parts) > 1):
        files.append(weights)
    if missing := [path for path in files if not path.exists()]:
        raise InputError(f"the recipe names {missing[0]}, which does not exist")
    given = flatten(recipe.init_settings)
    if own := [name for name in SPLIT_SETTINGS if any(key.endswith(name) for key in given)]:
        raise InputError(
            f"every stage holds out and reports the same videos. Give {own[0]} "
            "for the whole recipe, and not in init_settings."
        )
    if str(chain[0].init_from).startswith(MODEL_URIS):
        raise InputError(
            "an earlier stage's recipe cannot name a URI. "
            f"Give it as init_settings.init_from={chain[0].init_from}."
        )
    start = starts.starting_bundle(chain[0].init_from)
    if start and start.recipe.family != recipe.family:
        raise InputError(f"init_from={start.folder} is {start.recipe.family}, not {recipe.family}")
    for stage in chain:
        objective = stage.validation.objective
        for metric, reason in unavailable_metrics(objective_weights(objective)).items():
            raise InputError(f"validation.objective={objective} needs {metric}: {reason}")
    _require_metrics(recipe)


def _require_metrics(recipe: Recipe, tokenizer: ScoringTokenizer = "auto") -> None:
    """The default, which is every metric, means every one that can be computed."""
    if (metrics := recipe.validation.metrics) != list(METRICS):
        for metric, reason in unavailable_metrics(metrics, tokenizer).items():
            raise InputError(f"validation.metrics has {metric}, which cannot be computed: {reason}")


def _require_scorable(recipe: Recipe, shards: Shards) -> None:
    settings = recipe.validation
    references = shards.references(settings.selection_split)
    # The objective is computed after each epoch even where it chooses nothing.
    if settings.selects or objective_weights(settings.objective).keys() & JAVA_METRICS:
        require_objective(settings.objective, references)
    _require_metrics(recipe, choose_tokenizer(references))


def _require_speech(recipe: Recipe, shards: Shards) -> None:
    card = recipe.dataset
    if not recipe.reads_speech or shards.feature_recipe.get("trained_with_speech", True):
        return
    # Some recipes read speech only where there is any, and a folder of videos may have none.
    silent = card.model_copy(update={"speech": None, "videos": None})
    if card.speech or recipe.model_copy(update={"dataset": silent}).reads_speech:
        recipe.refuse(
            "no_speech",
            f"this {recipe.family} recipe reads speech, but no training video of {card.name} has "
            "any, so its scores would not compare with those of a model that had transcripts. "
            "Give them as dataset.speech=FILE.",
        )


class _NothingCached(TrainingCorpus):
    """With it, a family says whether it uses the text encoder at all."""

    def runs_text_encoder(self, store: StoreSettings | None = None) -> bool:
        return not (store and store.embeddings)


def _require_text_encoder(recipe: Recipe, shards: Shards, output: Path) -> None:
    corpus = _NothingCached(recipe.dataset, shards, output)
    if get_family(recipe.family).runs_text_encoder(recipe.preparation(), corpus):
        for mismatch in recipe.dataset.mismatches(shards.feature_recipe["encoder"]):
            recipe.refuse("text_encoder", mismatch)


def _outside_files(chain: list[Recipe]) -> list[Path]:
    family = get_family(chain[0].family)
    return [path for stage in chain for path in family.outside_files(stage.preparation())]


def files_for_workers(recipe: Recipe) -> list[Path]:
    """The user's own files that workers read. Annotations and features reach them as shards."""
    chain, card = stages(recipe), recipe.dataset
    encoder = None if card.generator else local_text_encoder(card)
    files = [encoder, *_outside_files(chain), chain[0].init_from]
    return [Path(file) for file in dict.fromkeys(files) if file]
