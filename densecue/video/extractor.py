"""Apply a recipe to a video, the same way for training and for captioning."""

from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from densecue.data.cleaning import training_events
from densecue.data.extracted import Extracted, Extraction, FeatureFolder
from densecue.data.subtitles import read_subtitles
from densecue.data.video_files import BadFileError, VideoFile
from densecue.errors import InputError
from densecue.schema import Event
from densecue.video.container import Source, open_video
from densecue.video.encoder import FrameEncoder
from densecue.video.frames import FrameSampler
from densecue.video.speech import embedded_subtitles
from densecue.video.whisper import Whisper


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
            if kind == "embedded":
                lines = embedded_subtitles(source)
            elif kind == "whisper":
                lines = self._whisper.transcribe(source)
            elif isinstance(video, VideoFile):
                lines = _subtitles(video.subtitle_file(self.recipe.language))
            if lines := training_events(lines, duration):
                return lines, kind
        return (), None


def _subtitles(file: Path | None) -> tuple[Event, ...]:
    try:
        return read_subtitles(file) if file else ()
    except InputError as error:
        raise BadFileError(str(error)) from None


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
