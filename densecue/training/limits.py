"""Refuse a limit that costs more than a few of the training labels, before any is prepared."""

import re
import tempfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from densecue.config.card import TRAIN_SPLIT
from densecue.config.recipe import Recipe
from densecue.config.settings import Settings, flatten, merge
from densecue.data.cleaning import training_events
from densecue.data.profile import Profile
from densecue.data.shards import Shards, read_rows
from densecue.families import get_family
from densecue.families.corpus import TrainingCorpus
from densecue.families.interface import visible_video
from densecue.families.sizing import AUTO, Sizes
from densecue.schema import Event, Video
from densecue.words import split_words

_TOLERATED_SHARE = 0.03
_TOLERATED_AT_AUTO = 0.25
"""The rules for `auto` give up outliers and words that occur once on purpose."""
_SLOW_SWITCHES = ("retrieval.enabled", "concepts.enabled", "embed_captions")
"""No limit depends on these, and they need a text encoder or a tagger."""


class _Labels(TrainingCorpus):
    """The training split with each frame's number in place of its features, which are not read."""

    def __init__(self, recipe: Recipe, shards: Shards, cache: Path) -> None:
        super().__init__(recipe.dataset, shards, cache)
        self.feature_width, self._files = 1, shards.files(TRAIN_SPLIT)

    @cached_property
    def _examples(self) -> list[tuple[Video, tuple[Event, ...]]]:
        examples = []
        for file in self._files:
            for row in read_rows(file, ["id", "duration", "frames", "speech", "events"]):
                speech, events = (tuple(Event(**e) for e in row[k]) for k in ("speech", "events"))
                numbers = np.arange(row["frames"], dtype=np.float32)[:, None]
                video = Video(row["id"], row["duration"], numbers, speech)
                examples.append((video, training_events(events, video.duration)))
        return examples

    def examples(self) -> Iterator[tuple[Video, tuple[Event, ...]]]:
        return iter(self._examples)


def check_limits(recipe: Recipe, shards: Shards) -> None:
    """It has the family's own preparer make the targets, and reads its tally."""
    family = get_family(recipe.family)
    if not family.limits or "lost_labels" in recipe.allow:
        return
    settings = label_settings(recipe)
    with tempfile.TemporaryDirectory() as scratch:
        corpus = _Labels(recipe, shards, Path(scratch))
        family.fit_assets(settings, corpus, Path(scratch))
        preparer = family.preparer(settings, Path(scratch))
        for video, events in corpus.examples():
            preparer.targets(visible_video(video, events, recipe.needs_segments), events)
    captions = [caption for video in corpus.captions.values() for caption in video]
    totals = {
        "videos": corpus.videos,
        "events": len(captions),
        "words": sum(len(split_words(caption)) for caption in captions),
    }
    problems, profile = [], None
    for what, limit in family.limits.items():
        share = preparer.tally[what] / max(totals[limit.unit], 1)
        # In the few videos of a trial run, most words are rare.
        if share <= _TOLERATED_SHARE or (limit.unit == "words" and recipe.dataset.max_videos):
            continue
        profile = profile or Profile.of(shards)
        better = _by_the_rules(recipe, profile, limit.remedy)
        if better or share > _TOLERATED_AT_AUTO:
            problems.append(
                f"There would be {preparer.tally[what]} {what}, which is {share:.0%} of the "
                f"training {limit.unit}. {limit.remedy}{better and f': auto gives {better}'}."
            )
    if problems:
        recipe.refuse("lost_labels", " ".join(problems))


def label_settings(recipe: Recipe) -> Settings:
    """Recipes that agree in these lose the same labels."""
    settings = recipe.preparation()
    values = settings.to_json()
    off = {name: False for name in _SLOW_SWITCHES if name in flatten(values)}
    return settings.parse(merge(values, off), "prepare")


def _by_the_rules(recipe: Recipe, profile: Profile, remedy: str) -> str:
    """The values of an `auto` recipe, for those settings where they go the remedy's way."""
    values = flatten(recipe.to_json())
    sizes = Sizes(dict.fromkeys(values, AUTO))
    get_family(recipe.family).size(profile, sizes)
    better = []
    for way, name in re.findall(r"(raise|lower) (\w+(?:\.\w+)+)", remedy.lower()):
        rule = sizes.chosen.get(name, values[name])
        if rule > values[name] if way == "raise" else rule < values[name]:
            better.append(f"{name}={rule:g}")
    return " ".join(better)
