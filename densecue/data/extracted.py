"""How features are extracted from videos, and the folder that holds them.

The folder has `manifest.json` with the recipe, `<id>.npy`, and `records/<id>.json` with a video's
duration and speech. A record is written last, so it marks a finished video.
A failure that made no features goes to `failures/<id>.json`, so that earlier ones stay whole.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from densecue.config.card import Card, Transcription
from densecue.config.settings import Positive
from densecue.data.input_checks import repeats_annotations
from densecue.data.video_files import VideoFile, find_videos
from densecue.errors import InputError
from densecue.files import (
    atomic_file,
    fingerprint,
    fingerprint_path,
    read_json,
    read_versioned,
    write_json,
)
from densecue.formats.subtitles import language_code
from densecue.identifiers import IdIndex
from densecue.schema import Event

FORMAT_VERSION = 1
"""Raise it too when the same recipe comes to give other features."""
MANIFEST = "manifest.json"
RECORDS = "records"
_FAILURES = "failures"
_UNRECORDED = (None, "unknown")

AnnotationSets = Sequence[Sequence[Event]]
"""A video's events in each set of annotations that has it. Its speech must not repeat them."""


class Extraction(Transcription):
    """All that decides the features and the speech of a video."""

    encoder: str
    fps: Positive
    normalized: bool
    weights: str | None = None
    """A hash of the encoder's weights, if they are a local file."""

    @classmethod
    def of_card(cls, card: Card) -> Self:
        assert card.videos is not None
        values = card.videos.model_dump(exclude={"path"})
        values |= card.features.model_dump(include={"encoder", "fps", "normalized"})
        if card.speech:
            values["speech"] = []
        return cls(**values, weights=weights_fingerprint(card.features.encoder))

    @property
    def language_code(self) -> str | None:
        return self.language and (language_code(self.language) or self.language)

    @property
    def of_frames(self) -> dict[str, Any]:
        """The settings that decide the features, without those of the speech."""
        return self.model_dump(exclude=set(Transcription.model_fields))


def weights_fingerprint(encoder: str) -> str | None:
    weights = Path(encoder.partition("/")[2])
    return fingerprint_path(weights) if weights.is_absolute() and weights.is_file() else None


def differences(
    given: Mapping[str, Any], wanted: Mapping[str, Any], wanted_by: str = "the model was trained on"
) -> list[str]:
    """Where two descriptions of features disagree. What either leaves unrecorded passes."""
    given, wanted = ({**each.get("extraction", {}), **each} for each in (given, wanted))
    return [
        f"its features' {name} is {given[name]}, but {wanted_by} {wanted[name]}"
        for name in ("width", "encoder", "weights", "fps", "normalized")
        if given.get(name) != wanted.get(name)
        and given.get(name) not in _UNRECORDED
        and wanted.get(name) not in _UNRECORDED
    ]


def read_manifest(folder: Path) -> Extraction | None:
    """The recipe of a folder's features, if densecue extracted them."""
    path = folder / MANIFEST
    content = read_json(path) if path.is_file() else None
    # Other tools use the same file name.
    if not isinstance(content, dict) or "extraction" not in content:
        return None
    manifest = read_versioned(path, "feature manifest", FORMAT_VERSION)
    if not isinstance(manifest["extraction"], dict):
        raise InputError(f"{path} is damaged: its extraction is not a group of settings")
    return Extraction.parse(manifest["extraction"], str(path))


@dataclass(frozen=True)
class Extracted:
    """What became of one video."""

    frames_key: str | None = None
    speech_key: str | None = None
    duration: float | None = None
    """None if it has no features."""
    speech: tuple[Event, ...] = ()
    speech_source: str | None = None
    speech_language: str | None = None
    """As the subtitles' name or track gives it."""
    repeated_annotations: str | None = None
    """A hash of the annotations, if subtitles were passed over for repeating them."""
    error: str | None = None


def annotations_key(sets: AnnotationSets) -> str:
    return fingerprint([[(e.start, e.end, e.sentence) for e in events] for events in sets])


@dataclass(frozen=True)
class FeatureFolder:
    path: Path
    recipe: Extraction

    @classmethod
    def open(cls, path: Path) -> Self | None:
        """None unless densecue extracted the features there."""
        return cls(path, recipe) if (recipe := read_manifest(path)) else None

    def claim(self) -> None:
        """Make the folder this recipe's, unless that would mix it with other features."""
        found = read_manifest(self.path)
        advice = "Give a new folder as dataset.features.path."
        if self.path.is_file() or (found is None and any(self.path.glob("[!.]*"))):
            raise InputError(f"{self.path} holds files that densecue did not extract. {advice}")
        if found and any(self.path.rglob("*.npy")):
            for problem in differences(found.of_frames, self.recipe.of_frames, "the card has"):
                raise InputError(f"{self.path}: {problem}. {advice}")
        manifest = {"format_version": FORMAT_VERSION, "extraction": self.recipe.to_json()}
        try:
            write_json(self.path / MANIFEST, manifest)
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror}. {advice}") from None

    def keys(self, video: VideoFile) -> tuple[str | None, str | None]:
        """What the features and the speech depend on. Each is None if its files are unreadable."""
        stamp, recipe = video.stamp(), self.recipe
        if stamp is None:
            return None, None
        frames_key = fingerprint([stamp, recipe.of_frames])
        files = video.subtitle_files(recipe.language) if "files" in recipe.speech else {}
        wanted = recipe.language_code
        try:
            texts: list[str | None] = [
                fingerprint_path(file)
                for file, language in files.items()
                if not wanted or language in (wanted, None)
            ]
        except InputError:
            return frames_key, None
        speech = recipe.model_dump(include=set(Transcription.model_fields))
        return frames_key, fingerprint([stamp, speech, *(texts or [None])])

    def current(self, video: VideoFile) -> Extracted | None:
        """What became of the video, unless it, its subtitles or the recipe changed since.

        A file that cannot be read, as on an unplugged disk, is taken to be unchanged.
        """
        frames_key, speech_key = self.keys(video)
        for record in filter(None, (self.record(video.id), self.failure(video.id))):
            if frames_key in (None, record.frames_key) and speech_key in (None, record.speech_key):
                return record
        return None

    def is_done(self, video: VideoFile, annotations: AnnotationSets) -> bool:
        """Speech is read again if it repeats the annotations, or was passed over for other ones."""
        record = self.current(video)
        return (
            record is not None
            and record.error is None
            and record.repeated_annotations in (None, annotations_key(annotations))
            and not any(repeats_annotations(record.speech, events) for events in annotations)
        )

    def record(self, video_id: str) -> Extracted | None:
        """None also for a damaged one, which is then extracted again."""
        record = self._read(RECORDS, video_id)
        lost = record and record.duration and not self._features_file(video_id).is_file()
        return None if lost else record

    def failure(self, video_id: str) -> Extracted | None:
        return self._read(_FAILURES, video_id)

    def write_features(self, video_id: str, features: np.ndarray) -> None:
        with atomic_file(self._features_file(video_id)) as scratch, scratch.open("wb") as stream:
            np.save(stream, features)
            stream.flush()
            # The old record must not outlive its features, nor go before the new ones are whole.
            self._file(RECORDS, video_id).unlink(missing_ok=True)

    def write_record(self, video_id: str, record: Extracted) -> None:
        """An error never takes the place of a record that has features."""
        earlier = self.record(video_id)
        is_failure = record.error and (record.duration is None or (earlier and not earlier.error))
        speech = [{"start": e.start, "end": e.end, "sentence": e.sentence} for e in record.speech]
        file = self._file(_FAILURES if is_failure else RECORDS, video_id)
        write_json(file, asdict(record) | {"speech": speech})
        if not is_failure:
            self._file(_FAILURES, video_id).unlink(missing_ok=True)

    def _read(self, kind: str, video_id: str) -> Extracted | None:
        try:
            values = read_json(self._file(kind, video_id))
            speech = tuple(Event(**line) for line in values["speech"])
            return Extracted(**{**values, "speech": speech})
        except (InputError, KeyError, TypeError):
            return None

    def _features_file(self, video_id: str) -> Path:
        return self.path / f"{video_id}.npy"

    def _file(self, kind: str, video_id: str) -> Path:
        return self.path / kind / f"{video_id}.json"


class Footage:
    """A card's video files and the records of their extraction. It may have neither."""

    def __init__(self, card: Card) -> None:
        self._card = card
        self.recipe = read_manifest(card.features_path)
        """That of the features on disk."""
        wanted = Extraction.of_card(card) if card.videos else self.recipe
        self._folder = FeatureFolder(card.features_path, wanted) if wanted else None
        # Once extracted, the videos themselves need not be at hand.
        has_files = card.videos and os.path.isdir(card.videos_folder)
        self.files = find_videos(card.videos_folder) if has_files else {}
        kinds = (RECORDS, _FAILURES) if self._folder else ()
        self._records = {
            file: file.relative_to(card.features_path / kind).with_suffix("").as_posix()
            for kind in kinds
            for file in sorted((card.features_path / kind).rglob("*.json"))
        }
        self._file_ids = IdIndex(self.files)
        self._recorded_ids = IdIndex(self._records.values())

    def differences(self) -> list[str]:
        given = self.recipe.of_frames if self.recipe else {}
        found = differences(given, self._card.features.to_json(), "the card has")
        return [f"{self._card.features_path}: {problem}" for problem in found]

    def record(self, video_id: str) -> Extracted | None:
        """That of the video as it is, or the last one if the video is not at hand."""
        if self._folder and (file := self.file(video_id)):
            return self._folder.current(file)
        if self._folder and (name := self._recorded_ids.match(video_id)):
            return self._folder.record(name) or self._folder.failure(name)
        return None

    def file(self, video_id: str) -> VideoFile | None:
        name = self._file_ids.match(video_id)
        return self.files[name] if name else None

    def stamp(self) -> list[Any]:
        """Tells that a video, its subtitles or its record changed, without reading them."""
        sources = (f for video in self.files.values() for f in (video.path, *video.subtitles))
        files = filter(os.path.exists, (*sources, *self._records))
        states = [(str(f), (status := f.stat()).st_size, status.st_mtime_ns) for f in files]
        return [self.recipe and self.recipe.to_json(), states]
