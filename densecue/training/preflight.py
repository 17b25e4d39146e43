"""Checks that take no time, made before Ray starts."""

import logging
from pathlib import Path

from densecue.config.objective import objective_weights
from densecue.config.recipe import Recipe
from densecue.data.sources import require_files
from densecue.errors import InputError
from densecue.families import get_family, stages
from densecue.families.corpus import local_text_encoder
from densecue.inference.bundle import Bundle
from densecue.metrics import unavailable_metrics

logger = logging.getLogger(__name__)


def check_recipe(recipe: Recipe) -> None:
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
    for metric, reason in unavailable_metrics(recipe.validation.computed).items():
        logger.warning("Validation will leave out %s: %s", metric, reason)
    if chain[0].init_from and Path(chain[0].init_from).is_dir():
        family = Bundle.open(Path(chain[0].init_from)).recipe.family
        if family != recipe.family:
            raise InputError(f"init_from={chain[0].init_from} is {family}, not {recipe.family}")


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
