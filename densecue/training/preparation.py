"""Fit a family's assets, prepare every video once, and refuse a limit that loses labels."""

import hashlib
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy

from densecue import storage
from densecue.config.card import TRAIN_SPLIT
from densecue.config.recipe import Recipe
from densecue.config.settings import Settings, flatten, merge
from densecue.data.profile import Profile
from densecue.data.seen import VideoMark
from densecue.data.shards import Shards, read_rows, read_shard, write_table
from densecue.data.splits import training_events
from densecue.families import get_family
from densecue.families.corpus import TrainingCorpus, text_encoder_key
from densecue.families.interface import AUTO, Preparer, Sizes, visible_video
from densecue.files import fingerprint, fingerprint_path, write_json
from densecue.schema import Event, Video
from densecue.training.examples import ARRAYS, INDEX, Examples
from densecue.words import split_words

# Part of every earlier stage's key too, so raising it has stored searches train those again.
_KEY_VERSION = 4
_TOLERATED_SHARE = 0.03
_TOLERATED_AT_AUTO = 0.25
"""The rules for `auto` give up outliers and words that occur once on purpose."""
_SLOW_SWITCHES = ("retrieval.enabled", "concepts.enabled", "embed_captions")
"""No limit depends on these, and they need a text encoder or a tagger."""


def examples_folder(recipe: Recipe, shards: Shards, output: Path) -> Path:
    """Named by a hash of the data and of all settings that a preparer can see."""
    family, settings = get_family(recipe.family), recipe.preparation()
    key = [
        _KEY_VERSION,
        [recipe.family, family.preparation_version, settings.to_json(), recipe.needs_segments],
        [shards.fingerprint, recipe.validation.selection_split, text_encoder_key(recipe.dataset)],
        [fingerprint_path(path) for path in family.outside_files(settings)],
    ]
    return output / "cache" / "examples" / fingerprint(key)


def stage_key(recipe: Recipe, shards: Shards, output: Path, start_key: str | None) -> str:
    """A hash of all that decides an earlier stage's weights, and of nothing else."""
    settings = recipe.to_json()
    for name in ("dataset", "resources", "allow", "init_from", "init_settings"):
        del settings[name]
    del settings["validation"]["metrics"], settings["validation"]["batch_size"]
    return fingerprint([settings, examples_folder(recipe, shards, output).name, start_key])


def runs_text_encoder(recipe: Recipe, shards: Shards, output: Path) -> bool:
    """Whether fitting the assets will run a pretrained network. Nothing else has use for a GPU."""
    corpus = TrainingCorpus(recipe.dataset, shards, output / "cache")
    return get_family(recipe.family).runs_text_encoder(recipe.preparation(), corpus)


def fit_assets(recipe: Recipe, shards: Shards, cache: Path, device: str = "cpu") -> str:
    """Gives the hash of their content, under which all runs that fit the same ones share them."""
    if recipe.dataset.generator:
        storage.require_undamaged(Path(recipe.dataset.root))
    corpus = TrainingCorpus(recipe.dataset, shards, cache, device)
    with tempfile.TemporaryDirectory() as scratch:
        # The temporary folder itself is closed to other users, and its copy would be too.
        fitted = Path(scratch, "assets")
        fitted.mkdir()
        get_family(recipe.family).fit_assets(recipe.preparation(), corpus, fitted)
        key = fingerprint_path(fitted)
        storage.cached(cache / "assets" / key, partial(shutil.copytree, fitted, dirs_exist_ok=True))
    return key


@dataclass(frozen=True)
class ShardPreparer:
    """Writes a shard's examples, and gives their entry in the index. It may run on any node."""

    recipe: Recipe
    assets: Path

    @cached_property
    def _preparer(self) -> Preparer:
        return get_family(self.recipe.family).preparer(self.recipe.preparation(), self.assets)

    def __call__(self, item: tuple[Path, bool]) -> dict[str, Any]:
        shard, for_training = item
        preparer, searched = self._preparer, get_family(self.recipe.family).searched_arrays
        preparer.tally.clear()
        ids, marks, lengths, own, shared = [], [], [], [], []
        for video, published in read_shard(shard):
            events = training_events(published, video.duration) if for_training else published
            video = visible_video(video, events, self.recipe.needs_segments)
            example = preparer.stored_inputs(video)
            if for_training:
                example |= preparer.targets(video, events)
            ids.append(video.id)
            marks.append(VideoMark.of_video(video))
            lengths.append(int(example.get("speech_length", 0)))
            own.append(_encoded({k: v for k, v in example.items() if k in searched}))
            shared.append(_encoded({k: v for k, v in example.items() if k not in searched}))
        role = "training" if for_training else "validation"
        return {
            "own": self._stored(ids, own),
            "shared": self._stored(ids, shared),
            "ids": ids,
            "marks": marks,
            "lengths": lengths,
            "bytes": sum(map(len, own + shared)),
            "counts": {f"{what} ({role})": n for what, n in preparer.tally.items() if n},
        }

    def _stored(self, ids: list[str], arrays: list[bytes]) -> str:
        """The name of the folder that holds these examples."""

        def write(folder: Path) -> None:
            table = pa.table({"id": ids, "arrays": pa.array(arrays, pa.large_binary())})
            write_table(table, folder / ARRAYS, row_group_size=1)

        key = fingerprint([ids, [hashlib.sha256(example).hexdigest() for example in arrays]])
        return storage.cached(self.assets.parents[1] / "arrays" / key, write).name


def _encoded(arrays: Mapping[str, np.ndarray]) -> bytes:
    # safetensors writes an array's memory as it lies, so it must lie in order.
    return safetensors.numpy.save({name: np.array(v, order="C") for name, v in arrays.items()})


def prepare_examples(
    recipe: Recipe,
    shards: Shards,
    output: Path,
    fit: Callable[[Recipe, Shards, Path], str] = fit_assets,
    map_shards: Callable[[ShardPreparer, list[tuple[Path, bool]]], Iterable[dict[str, Any]]] = map,
) -> Examples:
    """Does nothing if another run has prepared them, and its files are sound.

    `fit` and `map_shards` may do their work in other processes.
    """
    folder, cache = examples_folder(recipe, shards, output), output / "cache"

    def build(scratch: Path) -> None:
        assets = fit(recipe, shards, cache)
        training = shards.files(TRAIN_SPLIT)
        validation = shards.files(recipe.validation.selection_split)
        items = [(shard, True) for shard in training] + [(shard, False) for shard in validation]
        files = list(map_shards(ShardPreparer(recipe, cache / "assets" / assets), items))
        counts: Counter[str] = Counter()
        for file in files:
            counts.update(file.pop("counts"))
        index = {
            "family": recipe.family,
            "assets": assets,
            "files": files,
            "training_rows": sum(len(file["ids"]) for file in files[: len(training)]),
            "counts": dict(sorted(counts.items())),
        }
        write_json(scratch / INDEX, index)

    # The index may be sound while a folder that it lists is not. Building it again mends those.
    def find_damage(_: Path) -> str | None:
        found = Examples(folder).find_damage()
        return f"{found[0].name}: {found[1]}" if found else None

    return Examples(storage.cached(folder, build, find_damage))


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
