"""Apply a recipe to a video, the same way for training and for captioning."""

import logging
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from densecue.data.cleaning import training_events
from densecue.data.extracted import Extracted, Extraction, FeatureFolder
from densecue.data.speech_checks import is_telemetry, warn_of_late_lines, warn_of_telemetry
from densecue.data.video_files import BadFileError, VideoFile
from densecue.errors import InputError
from densecue.formats.subtitles import read_subtitles
from densecue.schema import Event
from densecue.video.container import Source, name_of, open_video
from densecue.video.encoder import FrameEncoder
from densecue.video.frames import FrameSampler
from densecue.video.speech import embedded_subtitles, warn_of_languages
from densecue.video.whisper import Whisper

logger = logging.getLogger(__name__)


class Extractor:
    """Loads each model when a video first needs it."""

    def __init__(self, recipe: Extraction, device: torch.device | None = None) -> None:
        self.recipe = recipe
        self._device = device or torch.device("cuda" if torch.cuda.is_available() else "cpu")

    @cached_property
    def _encoder(self) -> FrameEncoder:
        return FrameEncoder(self.recipe, self._device)

    @cached_property
    def _whisper(self) -> Whisper:
        return Whisper(self.recipe.whisper_model, self.recipe.language, self._device)

    def features(self, source: Source) -> tuple[np.ndarray, float]:
        """The frame features, and the duration."""
        # A wrong path should not cost the download of an encoder.
        with open_video(source):
            pass
        frames = FrameSampler(source, self.recipe.fps)
        return self._encoder.encode(frames), round(frames.duration, 3)

    def speech(
        self, video: VideoFile | bytes, duration: float
    ) -> tuple[tuple[Event, ...], str | None]:
        """The lines from the first of the recipe's sources that has any, and that source."""
        source = video if isinstance(video, bytes) else video.path
        for kind in self.recipe.speech:
            lines: tuple[Event, ...] = ()
            origin = f"the subtitles in {name_of(source)}"
            if kind == "embedded":
                lines = embedded_subtitles(source, self.recipe.language)
            elif kind == "whisper":
                lines, origin = self._whisper.transcribe(source), f"the sound of {name_of(source)}"
            elif isinstance(video, VideoFile) and (file := _sidecar(video, self.recipe.language)):
                lines, origin = _spoken_lines(file), file.name
            warn_of_late_lines(origin, lines, duration)
            if lines := training_events(lines, duration):
                return lines, kind
        return (), None


def _sidecar(video: VideoFile, language: str | None) -> Path | None:
    file, tags = video.subtitle_file(language), video.subtitle_tags
    found = sorted({each.language for each in tags.values() if each.language})
    if file is None and tags:
        logger.warning(
            "Warning: %s is not read as speech, being forced subtitles%s",
            ", ".join(path.name for path in tags),
            f" or not in {language}" if language else "",
        )
    elif file and not language and tags[file].language and len(found) > 1:
        warn_of_languages(str(video.path), found, tags[file].language)
    return file


def _spoken_lines(file: Path) -> tuple[Event, ...]:
    try:
        lines = read_subtitles(file)
    except InputError as error:
        raise BadFileError(str(error)) from None
    if is_telemetry(lines):
        warn_of_telemetry(file.name, lines)
        return ()
    return lines


class FolderFiller:
    """Extracts one video a call into a feature folder. Returns why it failed, if it did."""

    def __init__(self, folder: FeatureFolder) -> None:
        self._folder, self._extractor = folder, Extractor(folder.recipe)

    def __call__(self, video: VideoFile) -> str | None:
        frames_key, speech_key = self._folder.keys(video)
        earlier = self._folder.record(video.id)
        # A change to the speech alone does not cost the frames again.
        duration = earlier.duration if earlier and earlier.frames_key == frames_key else None
        try:
            if duration is None:
                features, duration = self._extractor.features(video.path)
                self._folder.write_features(video.id, features)
            speech, source = self._extractor.speech(video, duration)
            record = Extracted(frames_key, speech_key, duration, speech, source)
        except BadFileError as error:
            record = Extracted(frames_key, speech_key, duration, error=str(error))
        self._folder.write_record(video.id, record)
        return record.error
