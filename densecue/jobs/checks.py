"""Checks that take no time, made before Ray starts where the data need not be read."""

import logging
from pathlib import Path
from typing import Any

from densecue.config.objective import objective_weights
from densecue.config.recipe import Recipe
from densecue.data.extracted import differences
from densecue.data.shards import Shards
from densecue.data.sources import require_files
from densecue.errors import InputError
from densecue.families import get_family, stages
from densecue.families.corpus import local_text_encoder
from densecue.jobs.starts import differing_settings, starting_bundle
from densecue.metrics import unavailable_metrics

logger = logging.getLogger(__name__)


def check_recipe(recipe: Recipe, *others: Recipe) -> None:
    """A warning that holds for several of the recipes is given once."""
    warnings = []
    for each in (recipe, *others):
        _require_runnable(each)
        for metric, reason in unavailable_metrics(each.validation.computed).items():
            warnings.append(f"Validation will leave out {metric}: {reason}")
        warnings += _mismatches(each, each.dataset.features.to_json(), each.dataset.has_speech)
    for warning in dict.fromkeys(warnings):
        logger.warning("%s", warning)


def check_data(recipe: Recipe, shards: Shards) -> None:
    """Warn of the mismatches that the card left open, and that only its data shows."""
    card, features = recipe.dataset, shards.feature_recipe
    known = _mismatches(recipe, card.features.to_json(), card.has_speech)
    for warning in _mismatches(recipe, features, features.get("trained_with_speech", True)):
        if warning not in known:
            logger.warning("%s", warning)


def _mismatches(recipe: Recipe, features: dict[str, Any], has_speech: bool) -> list[str]:
    chain, found = stages(recipe), []
    if not has_speech and any(stage.reads_speech for stage in chain):
        found.append(
            f"Warning: this {recipe.family} recipe reads speech, but no training video of "
            f"{recipe.dataset.name} has any, so its scores will not compare with those of a model "
            "that had transcripts. If the videos have speech, add dataset.speech=FILE."
        )
    if start := starting_bundle(chain[0].init_from):
        # Frames are resampled to the model's own number, so their rate may differ.
        causes = differences(features | {"fps": None}, start.features)
        causes += [
            f"{name} is {ours}, but the model was trained with {theirs}"
            for name, (ours, theirs) in differing_settings(chain[0], start).items()
            if name.startswith("prepare.")
        ]
        found += [f"Warning: this run does not fit init_from={start.folder}: {c}" for c in causes]
    return found


def _require_runnable(recipe: Recipe) -> None:
    require_files(recipe.dataset)
    encoder = recipe.dataset.text_encoder
    weights = Path(encoder.clip_weights)
    # open_clip's tags are single words.
    if encoder.kind == "open_clip" and (weights.suffix or len(weights.parts) > 1):
        _require(weights)
    chain = stages(recipe)
    for stage in chain:
        objective = stage.validation.objective
        for metric, reason in unavailable_metrics(objective_weights(objective)).items():
            raise InputError(f"validation.objective={objective} needs {metric}: {reason}")
        for path in get_family(stage.family).outside_files(stage.preparation()):
            _require(path)
    if (start := starting_bundle(chain[0].init_from)) and start.recipe.family != recipe.family:
        raise InputError(f"init_from={start.folder} is {start.recipe.family}, not {recipe.family}")


def files_for_workers(recipe: Recipe) -> list[Path]:
    """The user's own files that workers read. Annotations and features reach them as shards."""
    chain, card = stages(recipe), recipe.dataset
    files = [] if card.generator else [local_text_encoder(card)]
    files += [path for s in chain for path in get_family(s.family).outside_files(s.preparation())]
    files += [Path(chain[0].init_from)] if chain[0].init_from else []
    return [file for file in dict.fromkeys(files) if file]


def _require(path: Path) -> None:
    if not path.exists():
        raise InputError(f"the recipe names {path}, which does not exist")
