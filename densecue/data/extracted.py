"""How features are extracted from videos, and the folder that holds them.

The folder has `manifest.json` with the recipe, `<id>.npy`, and `records/<id>.json` with a video's
duration and speech, or with why it failed. A record is written last, so it marks a finished video.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from densecue.config.card import Card, Transcription
from densecue.config.settings import Positive
from densecue.data.video_files import VideoFile
from densecue.errors import InputError
from densecue.files import (
    atomic_file,
    fingerprint,
    fingerprint_path,
    read_json,
    read_versioned,
    write_json,
)
from densecue.schema import Event

FORMAT_VERSION = 1
"""Raise it too when the same recipe comes to give other features."""
MANIFEST = "manifest.json"
_RECORDS = "records"
_UNRECORDED = (None, "unknown")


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
    def of_frames(self) -> dict[str, Any]:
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
    if not path.is_file():
        return None
    content = read_json(path)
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

    frames_key: str
    speech_key: str
    duration: float | None = None
    """None if it has no features."""
    speech: tuple[Event, ...] = ()
    speech_source: str | None = None
    error: str | None = None


@dataclass(frozen=True)
class FeatureFolder:
    path: Path
    recipe: Extraction

    def claim(self) -> None:
        """Make the folder this recipe's, unless that would mix it with other features."""
        found = read_manifest(self.path)
        advice = "Give a new folder as dataset.features.path."
        if self.path.is_file() or (found is None and any(self.path.glob("[!.]*"))):
            raise InputError(f"{self.path} holds files that densecue did not extract. {advice}")
        if found and any(self.path.glob("*.npy")):
            for problem in differences(found.of_frames, self.recipe.of_frames, "the card has"):
                raise InputError(f"{self.path}: {problem}. {advice}")
        manifest = {"format_version": FORMAT_VERSION, "extraction": self.recipe.to_json()}
        try:
            write_json(self.path / MANIFEST, manifest)
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror}. {advice}") from None

    def keys(self, video: VideoFile) -> tuple[str, str]:
        """What the features depend on, and what the speech does."""
        stamp, recipe = video.stamp(), self.recipe
        subtitles = video.subtitle_file(recipe.language) if "files" in recipe.speech else None
        text = fingerprint_path(subtitles) if subtitles and subtitles.is_file() else None
        speech = recipe.model_dump(include=set(Transcription.model_fields))
        return fingerprint([stamp, recipe.of_frames]), fingerprint([stamp, speech, text])

    def current(self, video: VideoFile) -> Extracted | None:
        """The video's record, unless the video, its subtitles or the recipe changed since."""
        record = self.record(video.id)
        is_current = record and (record.frames_key, record.speech_key) == self.keys(video)
        return record if is_current else None

    def is_done(self, video: VideoFile) -> bool:
        record = self.current(video)
        return record is not None and record.error is None

    def record(self, video_id: str) -> Extracted | None:
        """None also for a damaged one, which is then extracted again."""
        try:
            values = read_json(self._record_file(video_id))
            speech = tuple(Event(**line) for line in values["speech"])
            record = Extracted(**{**values, "speech": speech})
        except (InputError, KeyError, TypeError):
            return None
        lost = record.duration is not None and not self._features_file(video_id).is_file()
        return None if lost else record

    def record_files(self) -> dict[str, Path]:
        return {file.stem: file for file in sorted((self.path / _RECORDS).glob("*.json"))}

    def write_features(self, video_id: str, features: np.ndarray) -> None:
        self._record_file(video_id).unlink(missing_ok=True)
        with atomic_file(self._features_file(video_id)) as scratch, scratch.open("wb") as stream:
            np.save(stream, features)

    def write_record(self, video_id: str, record: Extracted) -> None:
        if record.duration is None:
            self._features_file(video_id).unlink(missing_ok=True)
        speech = [{"start": e.start, "end": e.end, "sentence": e.sentence} for e in record.speech]
        write_json(self._record_file(video_id), asdict(record) | {"speech": speech})

    def _features_file(self, video_id: str) -> Path:
        return self.path / f"{video_id}.npy"

    def _record_file(self, video_id: str) -> Path:
        return self.path / _RECORDS / f"{video_id}.json"
