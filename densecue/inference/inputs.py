"""Find what there is to caption, and tell when it is unlike what a model was trained on.

Each mismatch has a name, by which a user can allow it.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, get_args

from densecue.config.card import Card, DataCheck, load_card
from densecue.data.extracted import FeatureFolder, differences, read_manifest
from densecue.data.features import FEATURE_SUFFIXES, open_features
from densecue.data.shards import has_unit_length, is_of_another_encoder, speech_length
from densecue.data.speech_checks import other_language
from densecue.data.splits import Splits
from densecue.data.video_files import VideoFile, files_under, is_video, with_subtitles
from densecue.errors import InputError, raise_problems, suggest
from densecue.formats.annotations import path_and_subset, read_speech
from densecue.identifiers import IdIndex
from densecue.inference.bundle import Bundle
from densecue.schema import Annotation, Event, Video

logger = logging.getLogger(__name__)

CHECKS = (
    *("no_speech", "cut_speech", "other_features", "seen_videos", "placeholders", "overwrite"),
    *get_args(DataCheck),
)
Allow = str | Collection[str]

# A model whose training videos were silent more often has learned to do without speech.
_RELIES_ON_SPEECH = 0.8


def allowed(names: Allow) -> frozenset[str]:
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, Collection):
        raise InputError(f"allow is {names!r}, not a list of names")
    for name in map(str, names):
        if name not in CHECKS:
            raise InputError(f"there is no check {name} to allow. {suggest(name, CHECKS)}")
    return frozenset(names)


def refusal(check: str, cause: str) -> str:
    return (
        f"{cause}. To go on, give --allow {check}, or in Python or a request's params "
        f'allow=["{check}"].'
    )


def knows_speech(bundle: Bundle) -> bool:
    return bool(bundle.features.get("trained_with_speech", bundle.recipe.dataset.speech))


def needs_speech(bundle: Bundle) -> bool:
    return bundle.recipe.reads_speech and knows_speech(bundle)


def require_same_features(
    subject: str, described: Mapping[str, Any], trained: Mapping[str, Any], allow: Collection[str]
) -> None:
    """Compare what a card or a manifest says of features with the model's feature recipe."""
    if trained["normalized"]:
        # Such a model's frames are scaled as they are read.
        described = {**described, "normalized": None}
    if (found := differences(described, trained)) and "other_features" not in allow:
        raise InputError(refusal("other_features", f"{subject}: {'; '.join(found)}"))


def feature_mismatches(bundle: Bundle, video: Video) -> dict[str, str]:
    """What the frames themselves show, by the check's name."""
    trained, card = bundle.features, bundle.recipe.dataset
    if not video.features.any():
        is_usual = not card.has_features or "zero_features" in card.allow
        return {} if is_usual else {"zero_features": "the features are all zero"}
    if is_of_another_encoder(video.features, trained):
        cause = f"the features seem to be of another encoder than the model's, {trained['encoder']}"
        return {"other_features": cause}
    if not trained["normalized"] and has_unit_length(video.features):
        return {"other_features": "the frames have unit length, and the model's training ones not"}
    return {}


def speech_mismatches(bundle: Bundle, video: Video) -> dict[str, str]:
    trained, found = bundle.features, {}
    if not video.speech and trained.get("speech_share", 1) > _RELIES_ON_SPEECH:
        found["no_speech"] = (
            "the model was trained with speech and gets none. It takes subtitles, a card's "
            "speech or --speech whisper"
        )
    languages = trained.get("speech_languages", ())
    if language := other_language(video.speech, languages):
        found["speech_language"] = (
            f"the speech is in {language}, but the model was trained on {', '.join(languages)}"
        )
    return found


def cut_speech(bundle: Bundle, video: Video, share_read: float) -> dict[str, str]:
    # A model that lost as much of its training transcripts is used as it was trained.
    if speech_length(video) <= bundle.features.get("longest_speech", 0):
        return {}
    cause = f"the model has room for only the first {int(100 * share_read)}% of the transcript"
    return {"cut_speech": f"{cause}. It takes a shorter part of the video"}


_CARD_SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True)
class StoredFeatures:
    """One video's features on disk, and what else is recorded of it."""

    id: str
    path: Path
    fps: float | None
    duration: float | None = None
    speech: tuple[Event, ...] | None = None
    """Empty only if the video is known to have none."""
    key: str | None = None
    """What the file calls the video, where a card gives it another id."""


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
        self._origins: dict[Path, _Origin] = {}
        self._cards_in = cache(_cards_in)
        self.problems: list[str] = []

    def find(self, paths: Sequence[Path]) -> list[Input]:
        _require_present(paths)
        files: dict[Path, Card | None] = {}
        for path in paths:
            card = load_card(str(path)) if path.suffix in _CARD_SUFFIXES else None
            if card and not card.has_features:
                raise InputError(f"{path} has speech alone, and caption needs features or videos")
            listed = _files(card.path(card.features.path) if card else path)
            files |= dict.fromkeys((file.absolute() for file in listed), card)
        inputs: list[Input] = [*with_subtitles(file for file in files if not _is_features(file))]
        named = {path.absolute() for path in paths}
        # Grouped by card, so that its annotations and speech are read once.
        groups: dict[int, tuple[Card | None, list[StoredFeatures]]] = {}
        for file in filter(_is_features, files):
            card = files[file] or self._card_above(file)
            if file in named or not _is_left_out(file, card):
                groups.setdefault(id(card), (card, []))[1].extend(self._stored(file, card))
        for card, stored in groups.values():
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
        is_in_folder = card is not None and card.path(card.features.path).is_dir()
        place = file.parent if ids == [file.stem] or (is_in_folder and len(ids) == 1) else file
        if place not in self._origins:
            self._origins[place] = origin = _Origin(place, card, self._fps)
            for source, described in origin.descriptions.items():
                require_same_features(
                    f"{place}, by {source}", described, self._trained, self._allow
                )
        origin = self._origins[place]
        if card and is_in_folder and len(ids) == 1:
            video_id = file.stem.removesuffix(card.features.suffix)
            return [replace(origin.stored(video_id, file), key=ids[0])]
        return [origin.stored(id_, file) for id_ in ids]

    def _state_assumptions(self, inputs: Sequence[Input]) -> None:
        untimed = {i.path for i in inputs if isinstance(i, StoredFeatures) and i.duration is None}
        untimed |= {file.parent for file in untimed}
        places = defaultdict(list)
        for place, origin in self._origins.items():
            # The frame rate serves only to find a duration.
            recorded = origin.recorded if place in untimed else {"fps": None, **origin.recorded}
            if note := assumption(self._trained, recorded):
                places[note].append(place)
        for note, (first, *others) in places.items():
            more = f" and {len(others)} more places" if others else ""
            logger.warning("For the features in %s%s, %s", first, more, note)


def videos_only(paths: Sequence[Path]) -> list[VideoFile]:
    _require_present(paths)
    files = dict.fromkeys(file.absolute() for path in paths for file in _files(path))
    for file in files:
        if _is_features(file) or file.suffix in _CARD_SUFFIXES:
            raise InputError(f"{file} is no video, and only a --model can caption features")
    videos = with_subtitles(files)
    _require_distinct(videos)
    return videos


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
        stored = StoredFeatures(video_id, file, self.recorded.get("fps"))
        if not (self._folder and record):
            return stored
        is_known = record.speech or "whisper" in self._folder.recipe.speech
        return replace(stored, duration=record.duration, speech=record.speech if is_known else None)


def _is_features(path: Path) -> bool:
    return path.suffix.lower() in FEATURE_SUFFIXES


def _is_left_out(file: Path, card: Card | None) -> bool:
    """A card may take `ID_clip.npy` from a folder that has `ID_fps.npy` too."""
    if card is None or file.stem.endswith(card.features.suffix):
        return False
    return card.path(card.features.path).is_dir()


def _files(path: Path) -> list[Path]:
    """A file as it is. Of a folder, its videos or, if it has none, its feature files."""
    if not path.is_dir():
        return [path]
    files = list(files_under(path))
    found = list(filter(is_video, files)) or list(filter(_is_features, files))
    if not found:
        raise InputError(f"{path} holds no video and no feature file")
    return found


def _cards_in(folder: Path) -> list[tuple[Path, Card]]:
    """Each card in the folder, after the place of its features."""
    cards = []
    for path in sorted(p for suffix in _CARD_SUFFIXES for p in folder.glob(f"*{suffix}")):
        with suppress(InputError):  # Most YAML files are not cards.
            cards.append(load_card(str(path)))
    return [(card.path(card.features.path).resolve(), card) for card in cards if card.has_features]
