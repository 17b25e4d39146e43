"""Find the videos and feature files to caption, and what is recorded of them."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, get_args

from densecue import errors
from densecue.config.card import Card, DataCheck, load_card
from densecue.data.extracted import RECORDS, Extraction, FeatureFolder, differences
from densecue.data.features import FEATURE_SUFFIXES, open_features
from densecue.data.splits import Splits
from densecue.data.video_files import VideoFile, files_under, folders_within, is_video, video_files
from densecue.errors import Allow, InputError, raise_problems, refuse
from densecue.formats.annotations import path_and_subset, read_speech
from densecue.identifiers import IdIndex
from densecue.inference.bundle import Bundle
from densecue.schema import Annotation, Event

logger = logging.getLogger(__name__)

CHECKS = (
    *("no_speech", "cut_speech", "other_features", "seen_videos", "placeholders", "overwrite"),
    *get_args(DataCheck),
)
"""The names by which a user can allow what would be refused."""
_CARD_SUFFIXES = (".yaml", ".yml")


def allowed(names: Allow) -> frozenset[str]:
    return errors.allowed(names, CHECKS)


def knows_speech(bundle: Bundle) -> bool:
    """Whether any training video had speech, even if the model does not read it."""
    return bool(bundle.features.get("trained_with_speech", bundle.recipe.dataset.speech))


def needs_speech(bundle: Bundle) -> bool:
    return bundle.recipe.reads_speech and knows_speech(bundle)


def known_speech(lines: tuple[Event, ...], recipe: Extraction) -> tuple[Event, ...] | None:
    """Missing subtitles do not show that nobody speaks, as Whisper's silence does."""
    return lines if lines or "whisper" in recipe.speech else None


def require_same_features(
    subject: str, described: Mapping[str, Any], trained: Mapping[str, Any], allow: Collection[str]
) -> None:
    """Compare what a card or a manifest says of features with the model's feature recipe."""
    if trained["normalized"]:
        # Such a model's frames are scaled as they are read.
        described = {**described, "normalized": None}
    if found := differences(described, trained):
        refuse("other_features", allow, f"{subject}: {'; '.join(found)}.")


@dataclass(frozen=True)
class StoredFeatures:
    """One video's features on disk, and what else is recorded of it."""

    id: str
    path: Path
    key: str
    """What the file calls the video. A card may give it another id."""
    fps: float | None
    duration: float | None = None
    speech: tuple[Event, ...] | None = None
    """Empty only if the video is known to have none."""
    folder: str = ""
    """As a `VideoFile`'s."""


Input = VideoFile | StoredFeatures


class Finder:
    """Gathers inputs. A bad feature file goes to `problems`, and the others are still found."""

    def __init__(
        self,
        trained: Mapping[str, Any],
        fps: float | None = None,
        duration: float | None = None,
        allow: Collection[str] = (),
    ) -> None:
        self._trained, self._fps, self._duration, self._allow = trained, fps, duration, allow
        self._cards_in, self._folder_at = cache(_cards_in), cache(FeatureFolder.open)
        self._recorded: dict[Path, dict[str, Any]] = {}
        """For each file or folder, what is known of its features."""
        self.problems: list[str] = []

    def find(self, paths: Sequence[Path]) -> list[Input]:
        _require_present(paths)
        files, roots = dict[Path, Card | None](), dict[Path, Path]()
        for path in paths:
            card = load_card(str(path)) if path.suffix in _CARD_SUFFIXES else None
            if card and not card.has_features:
                raise InputError(f"{path} has speech alone, and caption needs features or videos")
            listed = _files(card.features_path if card else path)
            files |= dict.fromkeys(listed, card)
            roots |= listed
        inputs: list[Input] = [
            *video_files({f: r for f, r in roots.items() if not _is_features(f)})
        ]
        folders = folders_within({file: r for file, r in roots.items() if _is_features(file)})
        named = {path.absolute() for path in paths}
        # Grouped by card, so that its annotations and speech are read once.
        groups: dict[int, tuple[Card | None, list[StoredFeatures]]] = {}
        for file in folders:
            card = files[file] or self._card_above(file)
            # A card may take `ID_clip.npy` from a folder that has `ID_fps.npy` too.
            if file in named or file.stem.endswith(_suffix_in_folder(card) or ""):
                groups.setdefault(id(card), (card, []))[1].extend(self._stored(file, card))
        names = Counter(item.id for _, stored in groups.values() for item in stored)
        for card, found in groups.values():
            stored = [_in_folder(item, folders[item.path], names[item.id] > 1) for item in found]
            inputs += _with_card(stored, card) if card else stored
        if not inputs and not self.problems:
            raise InputError("no feature file's name ends in the card's features.suffix")
        _require_distinct(inputs)
        if self._duration is not None and inputs:
            inputs = [_with_duration(inputs, self._duration)]
        self._state_assumptions(inputs)
        return inputs

    def _card_above(self, file: Path) -> Card | None:
        """The nearest card, in the file's folder or one above, whose features include it."""
        places = [file.resolve(), (parent := file.parent.resolve()), *parent.parents]
        for folder in file.parents:
            for features, card in self._cards_in(folder):
                if features in places:
                    return card
        return None

    def _stored(self, file: Path, card: Card | None) -> list[StoredFeatures]:
        try:
            ids = list(open_features(file).ids)
            if not ids:
                raise InputError(f"{file} holds no features")
        except InputError as error:
            self.problems.append(str(error))
            return []
        # A file of one video is described by its folder, and a file of many by itself.
        suffix = _suffix_in_folder(card) if len(ids) == 1 else None
        place = file.parent if ids == [file.stem] or suffix is not None else file
        # `prepare` keeps the features of videos with one name in subfolders.
        own = next((p for p in file.parents if (p / RECORDS).is_dir() and self._folder_at(p)), None)
        within = f"{place.relative_to(own)}/" if own and own != place != file else ""
        place = own if own and within else place
        if place not in self._recorded:
            self._recorded[place] = self._checked_description(place, card)
        folder, stored = self._folder_at(place), []
        for key in ids:
            video_id = key if suffix is None else file.stem.removesuffix(suffix)
            item = StoredFeatures(video_id, file, key, self._recorded[place].get("fps"))
            if folder and (record := folder.record(within + video_id)):
                speech = known_speech(record.speech, folder.recipe)
                item = replace(item, duration=record.duration, speech=speech)
            stored.append(item)
        return stored

    def _checked_description(self, place: Path, card: Card | None) -> dict[str, Any]:
        """What the user, a card and a manifest say of some features. It must suit the model."""
        folder, recorded = self._folder_at(place), dict[str, Any]()
        descriptions: dict[str, dict[str, Any]] = {
            "--fps": {"fps": self._fps},
            "its card": card.features.to_json() if card else {},
            "its manifest": folder.recipe.of_frames if folder else {},
        }
        for source, described in descriptions.items():
            require_same_features(f"{place}, by {source}", described, self._trained, self._allow)
            recorded |= {k: v for k, v in described.items() if v not in (None, "unknown")}
        return recorded

    def _state_assumptions(self, inputs: Sequence[Input]) -> None:
        untimed = {i.path for i in inputs if isinstance(i, StoredFeatures) and i.duration is None}
        untimed |= {file.parent for file in untimed}
        places = defaultdict(list)
        for place, recorded in self._recorded.items():
            if note := assumption(self._trained, recorded, place in untimed):
                places[note].append(place)
        for note, (first, *others) in places.items():
            more = f" and {len(others)} more places" if others else ""
            logger.warning("For the features in %s%s, %s", first, more, note)


def videos_only(paths: Sequence[Path]) -> list[VideoFile]:
    _require_present(paths)
    files = {file: root for path in paths for file, root in _files(path).items()}
    for file in files:
        if _is_features(file) or file.suffix in _CARD_SUFFIXES:
            raise InputError(f"{file} is no video, and only a --model can caption features")
    videos = video_files(files)
    _require_distinct(videos)
    return videos


def _in_folder(item: StoredFeatures, folder: str, has_namesake: bool) -> StoredFeatures:
    return replace(item, id=folder + item.id if has_namesake else item.id, folder=folder)


def _require_present(paths: Sequence[Path]) -> None:
    raise_problems("input", [f"{path} does not exist" for path in paths if not path.exists()])


def _require_distinct(inputs: Sequence[Input]) -> None:
    twice = {id_ for id_, count in Counter(item.id for item in inputs).items() if count > 1}
    places = [f"{item.id} in {item.path}" for item in inputs if item.id in twice]
    raise_problems("ids must differ, since they name the results", sorted(places))


def _with_duration(inputs: Sequence[Input], duration: float) -> StoredFeatures:
    if len(inputs) > 1:
        raise InputError(
            f"--duration is that of one video, and there are {len(inputs)}. Give --fps, or a card "
            "whose annotations have their durations."
        )
    if isinstance(inputs[0], VideoFile):
        raise InputError(f"--duration is for feature files, and {inputs[0].path} has its own")
    return replace(inputs[0], duration=duration)


def _with_card(stored: Sequence[StoredFeatures], card: Card) -> list[StoredFeatures]:
    """With the durations and the speech that `evaluate` takes from the same card."""
    ids, annotations = IdIndex(item.id for item in stored), _annotations(card)
    annotated = {
        id_: (name, annotation.duration)
        for name, annotation in annotations.items()
        if (id_ := ids.match(name))
    }
    speech = read_speech(card.path(card.speech), card.speech_format) if card.speech else {}
    spoken, completed = IdIndex(speech), []
    # Transcripts that name none of the card's videos do not show that a video is silent.
    silent = () if any(map(spoken.match, [*annotations, *(i.id for i in stored)])) else None
    for item in stored:
        name, duration = annotated.get(item.id, (item.id, None))
        speech_id = spoken.match(name)
        lines = speech[speech_id] if speech_id else silent if card.speech else item.speech
        duration = item.duration if duration is None else duration
        completed.append(replace(item, duration=duration, speech=lines))
    return completed


def _annotations(card: Card) -> dict[str, Annotation]:
    """Those of every split whose files are at hand: captioning needs no training data."""
    present = {
        split: [name for name in names if path_and_subset(card.path(name))[0].exists()]
        for split, names in card.splits.items()
    }
    splits = Splits(card.model_copy(update={"splits": present, "max_videos": None}))
    for problem in splits.problems:
        logger.warning("Warning: the card %s gives no durations from %s", card.name, problem)
    return {id_: found for split in present for id_, found in splits.videos(split).items()}


def assumption(
    trained: Mapping[str, Any], recorded: Collection[str], is_untimed: bool
) -> str | None:
    """A note on what is assumed of features, of which only the settings `recorded` are known."""
    assumed = {}
    if "encoder" not in recorded:
        assumed["encoder"] = f"the model's encoder ({trained['encoder']})"
    # The frame rate serves only to find a duration.
    if is_untimed and "fps" not in recorded and trained["fps"]:
        assumed["frame rate"] = f"the model's {trained['fps']:g} fps"
    if not assumed:
        return None
    return f"no {' or '.join(assumed)} is recorded. Assuming {' and '.join(assumed.values())}."


def _is_features(path: Path) -> bool:
    return path.suffix.lower() in FEATURE_SUFFIXES


def _suffix_in_folder(card: Card | None) -> str | None:
    """What follows the id in a file's name, if the card's features are a folder of files."""
    return card.features.suffix if card and card.features_path.is_dir() else None


def _files(path: Path) -> dict[Path, Path]:
    """A file, or a folder's videos, or else its feature files. Each with the folder it is under."""
    if not path.is_dir():
        return {path.absolute(): path.absolute().parent}
    files = list(files_under(path))
    found = list(filter(is_video, files)) or list(filter(_is_features, files))
    if not found:
        raise InputError(f"{path} holds no video and no feature file")
    return {file.absolute(): path.absolute() for file in found}


def _cards_in(folder: Path) -> list[tuple[Path, Card]]:
    """Each card in the folder, after the place of its features."""
    cards = []
    for path in sorted(p for suffix in _CARD_SUFFIXES for p in folder.glob(f"*{suffix}")):
        with suppress(InputError):  # Most YAML files are not cards.
            cards.append(load_card(str(path)))
    return [(card.features_path.resolve(), card) for card in cards if card.has_features]
