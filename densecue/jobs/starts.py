"""The model that `init_from` names: fetch it, size the recipe by it, and refuse what cannot fit."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from densecue.config.card import DEFAULT_ENCODER, TRAIN_SPLIT
from densecue.config.recipe import MODEL_URIS, Recipe
from densecue.config.settings import flatten, merge
from densecue.data.extracted import differences
from densecue.data.seen import SeenVideos, VideoMark
from densecue.data.shards import Shards
from densecue.data.tuning import hold_out, unseen_videos
from densecue.errors import InputError
from densecue.families import NAMES, get_family
from densecue.families.interface import auto_settings
from densecue.files import fingerprint_path
from densecue.inference.bundle import Bundle
from densecue.tracking.fetching import cached_bundle

logger = logging.getLogger(__name__)

# A released checkpoint does not describe its features, but all of Vid2Seq's were trained on these.
_VID2SEQ_FEATURES = {"encoder": DEFAULT_ENCODER, "normalized": False}
_CENTRING = "prepare.centre_features"


def fit_to_start(output: Path, values: Mapping[str, Any]) -> Mapping[str, Any]:
    """A recipe's unchecked settings, with a folder for a URI and the start's sizes for `auto`."""
    for name, value in flatten(values).items():
        if name.rpartition(".")[2] == "init_from" and str(value).startswith(MODEL_URIS):
            values = merge(values, {name: str(cached_bundle(value, output))})
    start = starting_bundle(values.get("init_from"))
    if start is None or start.recipe.family != values.get("family"):
        return values
    theirs = flatten(start.recipe.to_json())
    taken = {n: theirs[n] for n in auto_settings(values) if start.recipe.weights_depend_on(n)}
    if taken:
        logger.info("Sized by init_from: %s", " ".join(f"{k}={v}" for k, v in taken.items()))
    return merge(values, taken)


def starting_bundle(init_from: Any) -> Bundle | None:
    is_folder = isinstance(init_from, str) and Path(init_from).is_dir()
    return Bundle.open(Path(init_from)) if is_folder else None


def check_and_hold_out(first_stages: Sequence[Recipe], whole: Shards) -> Shards:
    """Check each recipe's start, and hold out a tuning split that none of the starts trained on."""
    seen, checked = SeenVideos(), []
    for recipe in first_stages:
        if start := starting_bundle(recipe.init_from):
            # The rows of a grid mostly agree in all that these checks read.
            if (key := (start.folder, _differing_settings(recipe, start))) not in checked:
                checked.append(key)
                _require_same_features(recipe, start, whole.feature_recipe)
                _require_loadable(recipe, start)
                seen |= _require_unseen_report(recipe, start, whole)
        elif recipe.init_from and not recipe.dataset.synthetic:
            _refuse_features(recipe, differences(whole.feature_recipe, _VID2SEQ_FEATURES))
    recipe, share = first_stages[0], first_stages[0].validation.tuning_share
    if not (share and seen.trained_on.marks) or whole.split(TRAIN_SPLIT)["videos"] < 2:
        return hold_out(whole, share)
    if not (unseen := unseen_videos(whole, share, seen)):
        recipe.refuse(
            "seen_videos",
            f"init_from={checked[0][0]} has trained on too many of the training videos of "
            f"{recipe.dataset.name} to leave a tuning split that it has not seen. Add videos, or "
            "use `train` with validation.tuning_share=0 decoding.fit=false, which chooses nothing.",
        )
    return hold_out(whole, share, unseen)


def _differing_settings(recipe: Recipe, start: Bundle) -> dict[str, Any]:
    """The start's value of each setting that its weights depend on, where ours differs."""
    ours, theirs = flatten(recipe.to_json()), flatten(start.recipe.to_json())
    names = filter(recipe.weights_depend_on, ours)
    return {name: theirs.get(name) for name in names if ours[name] != theirs.get(name)}


def _feature_differences(features: dict[str, Any], start: Bundle) -> list[str]:
    # Frames are resampled to the model's own number, so their rate may differ.
    return differences(features | {"fps": None}, start.features)


def _require_same_features(recipe: Recipe, start: Bundle, features: dict[str, Any]) -> None:
    if features["width"] != start.features["width"]:
        raise InputError(
            f"the features of {recipe.dataset.name} are {features['width']} wide, but "
            f"init_from={start.folder} takes {start.features['width']} "
            f"(encoder: {start.features['encoder']})"
        )
    causes = _feature_differences(features, start)
    if (theirs := _differing_settings(recipe, start).get(_CENTRING)) is not None:
        causes.append(f"{_CENTRING} is {not theirs}, but the model was trained with {theirs}")
    _refuse_features(recipe, causes)


def _refuse_features(recipe: Recipe, causes: list[str]) -> None:
    if causes:
        recipe.refuse(
            "other_features",
            f"{recipe.dataset.name} does not fit the weights of init_from={recipe.init_from}: "
            f"{'; '.join(causes)}. Give that model's features, or train without init_from.",
        )


def _require_loadable(recipe: Recipe, start: Bundle) -> None:
    """It tries the weights in a network on the start's own assets, so that no data is prepared."""
    from densecue.training.fine_tuning import network_from

    get_family(recipe.family).check_start(recipe.preparation(), start.assets)
    try:
        network_from(start, recipe, start.assets)
    except InputError as error:
        settings = " ".join(f"{k}={v}" for k, v in _differing_settings(recipe, start).items())
        remedy = f"\nThat model has {settings}." if settings else ""
        raise InputError(f"{error}{remedy}") from None


def _require_unseen_report(recipe: Recipe, start: Bundle, whole: Shards) -> SeenVideos:
    """Refuse a start that has seen a reporting video. Returns the videos that it has seen."""
    settings, name = recipe.validation, recipe.dataset.name
    if not (seen := start.seen_in(whole.folder.parent)):
        if start.recipe.dataset.name == name and "imported_from" not in start.training:
            recipe.refuse(
                "seen_videos",
                f"init_from={start.folder} was trained on an earlier state of {name}, and does not "
                "record on which videos, so it may have seen those that will be scored. Train it "
                "again, or give the --output that has its shards.",
            )
        return SeenVideos()
    if _feature_differences(whole.feature_recipe, start):
        seen = seen.without_features()
    marks = {video.id: VideoMark.of_video(video) for video, _ in whole.records(settings.split)}
    uses = [("has trained", seen.trained_on, "")]
    if not settings.select_on_report:
        remedy = "" if settings.tuning_share else ", or set validation.select_on_report=true"
        uses.append(("was chosen by its scores", seen.chosen_on, remedy))
    for use, videos, remedy in uses:
        if ids := [id_ for id_, mark in marks.items() if mark in videos]:
            recipe.refuse(
                "seen_videos",
                f"init_from={start.folder} {use} on {len(ids)} of the {len(marks)} videos of "
                f"{settings.split}, such as {ids[0]}, so the reported scores would be too high. "
                f"Move them out of {settings.split}{remedy}.",
            )
    return seen


def require_same_assets(chain: list[Recipe], shards: Shards, output: Path) -> None:
    """An added family does not say which weights belong to which word, so none may move."""
    last = chain[-1]
    if last.family in NAMES or not last.init_from or "other_assets" in last.allow:
        return
    from densecue.training.preparation import fit_assets

    cache, start = output / "cache", starting_bundle(chain[0].init_from)
    folders = [cache / "assets" / fit_assets(stage, shards, cache) for stage in chain]
    if len({fingerprint_path(f) for f in [*folders, *([start.assets] if start else [])]}) > 1:
        last.refuse(
            "other_assets",
            f"{last.family} fits other assets for this run than it did for init_from, so a weight "
            "may stand for another word or label than it was trained for. Use the same training "
            "videos and `prepare` settings, or train without init_from.",
        )
