"""Find what there is to caption, and check feature files against what a model was trained on."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from densecue.config.card import Card, load_card
from densecue.data.annotations import read_speech
from densecue.data.extracted import FeatureFolder, differences, read_manifest
from densecue.data.features import FEATURE_SUFFIXES, matching_id, open_features
from densecue.data.video_files import VideoFile, files_under, is_video, with_subtitles
from densecue.errors import InputError, raise_problems
from densecue.schema import Event

logger = logging.getLogger(__name__)

_CARD_SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True)
class StoredFeatures:
    """One video's features on disk, and what else is recorded of it."""

    id: str
    path: Path
    fps: float | None
    duration: float | None = None
    speech: tuple[Event, ...] = ()


Input = VideoFile | StoredFeatures


class Finder:
    """Gathers inputs. A bad feature file goes to `problems`, and the others are still found."""

    def __init__(self, trained: Mapping[str, Any], fps: float | None = None) -> None:
        self._trained, self._fps = trained, fps
        self._origins: dict[Path, _Origin] = {}
        self.problems: list[str] = []

    def find(self, paths: Sequence[Path]) -> list[Input]:
        absent = [f"{path} does not exist" for path in paths if not path.exists()]
        raise_problems("input", absent)
        files: dict[Path, Card | None] = {}
        for path in paths:
            card = load_card(str(path)) if path.suffix in _CARD_SUFFIXES else None
            listed = _files(card.path(card.features.path) if card else path)
            files |= dict.fromkeys((file.absolute() for file in listed), card)
        inputs: list[Input] = [*with_subtitles(file for file in files if not _is_features(file))]
        for file in filter(_is_features, files):
            inputs += self._stored(file, files[file])
        twice = {id_ for id_, count in Counter(item.id for item in inputs).items() if count > 1}
        places = [f"{item.id} in {item.path}" for item in inputs if item.id in twice]
        raise_problems("ids must differ, since they name the results", sorted(places))
        self._state_assumptions()
        return inputs

    def _stored(self, file: Path, card: Card | None) -> list[StoredFeatures]:
        try:
            ids = list(open_features(file).ids)
            if not ids:
                raise InputError(f"{file} holds no features")
        except InputError as error:
            self.problems.append(str(error))
            return []
        # A file of one video is described by its folder, and a file of many by itself.
        place = file.parent if ids == [file.stem] else file
        if place not in self._origins:
            self._origins[place] = origin = _Origin(place, card or _card_beside(file), self._fps)
            for source, described in origin.descriptions.items():
                raise_problems(f"{place}, by {source}", differences(described, self._trained))
        return [self._origins[place].stored(id_, file) for id_ in ids]

    def _state_assumptions(self) -> None:
        for place, origin in self._origins.items():
            if note := assumption(self._trained, origin.recorded):
                logger.warning("For the features in %s, %s", place, note)


def assumption(trained: Mapping[str, Any], recorded: Mapping[str, Any]) -> str | None:
    """What is taken on trust of features that say no more of themselves than `recorded`."""
    assumed = {}
    if "encoder" not in recorded:
        assumed["encoder"] = f"the model's encoder ({trained['encoder']})"
    if "fps" not in recorded and trained["fps"]:
        assumed["frame rate"] = f"the model's {trained['fps']:g} fps"
    if not assumed:
        return None
    return f"no {' or '.join(assumed)} is recorded. Assuming {' and '.join(assumed.values())}."


class _Origin:
    """What a manifest, a card and the user say of the features in one place."""

    def __init__(self, place: Path, card: Card | None, fps: float | None) -> None:
        recipe = read_manifest(place)
        self._folder = FeatureFolder(place, recipe) if recipe else None
        self._speech = read_speech(card.path(card.speech)) if card and card.speech else {}
        self.descriptions: dict[str, dict[str, Any]] = {
            "--fps": {"fps": fps},
            "its card": card.features.to_json() if card else {},
            "its manifest": recipe.of_frames if recipe else {},
        }
        self.recorded = {
            name: value
            for described in self.descriptions.values()
            for name, value in described.items()
            if value not in (None, "unknown")
        }

    def stored(self, video_id: str, file: Path) -> StoredFeatures:
        record = self._folder.record(video_id) if self._folder else None
        speech_id = matching_id(video_id, self._speech)
        speech = self._speech[speech_id] if speech_id else record.speech if record else ()
        duration = record.duration if record else None
        return StoredFeatures(video_id, file, self.recorded.get("fps"), duration, speech)


def _is_features(path: Path) -> bool:
    return path.suffix.lower() in FEATURE_SUFFIXES


def _files(path: Path) -> list[Path]:
    """A file as it is. Of a folder, its videos or, if it has none, its feature files."""
    if not path.is_dir():
        return [path]
    files = list(files_under(path))
    found = list(filter(is_video, files)) or list(filter(_is_features, files))
    if not found:
        raise InputError(f"{path} holds no video and no feature file")
    return found


def _card_beside(file: Path) -> Card | None:
    """A card in the features' folder, or the one above, that names these features."""
    for folder in file.parents[:2]:
        for path in sorted(p for suffix in _CARD_SUFFIXES for p in folder.glob(f"*{suffix}")):
            try:
                card = load_card(str(path))
            except InputError:
                continue  # Most YAML files are not cards.
            if card.path(card.features.path).resolve() in (file.resolve(), file.parent.resolve()):
                return card
    return None
