"""The data that a model is evaluated on, and its baselines there."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from densecue.config.card import TRAIN_SPLIT, Card, card_values
from densecue.config.file_format import AS_FOUND
from densecue.config.recipe import Recipe
from densecue.config.settings import merge
from densecue.data.prepare import prepare_shards
from densecue.data.tuning import hold_out
from densecue.errors import InputError, suggest
from densecue.files import fingerprint, user_path, write_json
from densecue.formats.annotations import annotations_to_json, path_and_subset
from densecue.formats.video_lists import read_video_list
from densecue.schema import Annotation, ScoringTokenizer

logger = logging.getLogger(__name__)

HIDDEN_SPLIT = "test"


def changed_card(trained_on: Card, overrides: Mapping[str, Any]) -> Card:
    name = overrides.get("dataset")
    values = card_values(name, {}) if isinstance(name, str) else trained_on.to_json()
    changes = {k: v for k, v in overrides.items() if k != "dataset" or isinstance(v, dict)}
    return Card.parse(merge({"dataset": values}, changes)["dataset"], "card", prefix="dataset.")


def split_card(trained_on: Card, overrides: Mapping[str, Any], split: str) -> Card:
    """The card with this split alone, so that the training data need not be at hand."""
    card = changed_card(trained_on, overrides)
    if split not in card.splits:
        raise InputError(f"there is no split {split}. {suggest(split, list(card.splits))}")
    return card.model_copy(update={"splits": {split: card.splits[split]}})


def hidden_card(card: Card, video_list: str, output: Path) -> Card:
    """The card with one split, of the listed videos, which have no events."""
    videos = read_video_list(*path_and_subset(user_path(video_list)))
    content = annotations_to_json({id_: Annotation(d, ()) for id_, d in videos.items()})
    path = output / "cache" / "video_lists" / f"{fingerprint(content)}.json"
    write_json(path, content)
    splits = {HIDDEN_SPLIT: [str(path)]}
    return card.model_copy(update={"splits": splits, "annotation_format": AS_FOUND})


def baseline_scores(
    recipe: Recipe, card: Card, output: Path, tokenizer: ScoringTokenizer
) -> dict[str, dict[str, float]]:
    """Of the blind guess and the linear probe on `validation.split`, if they can be fitted."""
    from densecue.runs.baseline import baselines

    split, share = recipe.validation.split, recipe.validation.tuning_share
    try:
        if TRAIN_SPLIT not in card.splits:
            raise InputError(f"{card.name} has no split {TRAIN_SPLIT}")
        # On the videos that the model was trained on, as in its own summary.
        shards = hold_out(prepare_shards(card, output), share)
    except InputError as error:
        reason = str(error).partition("\n")[0]
        logger.info("There are no baselines without the training split: %s", reason)
        return {}
    validation = recipe.validation.model_copy(update={"tuning_share": 0.0})
    recipe = recipe.model_copy(update={"dataset": card, "validation": validation})
    found = baselines(shards, recipe, tokenizer)
    probe = {"probe": found["probe"][split]} if found["probe"] else {}
    return {"blind": found["scores"][split], **probe}
