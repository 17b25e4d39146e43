"""Turn a video into frame features and speech, the same way for training and for captioning."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL.Image import Image

from densecue.config.card import SIGLIP, TIMM, SpeechSource
from densecue.data import input_checks as checks
from densecue.data.extracted import (
    AnnotationSets,
    Extracted,
    Extraction,
    FeatureFolder,
    annotations_key,
    weights_fingerprint,
)
from densecue.data.splits import training_events
from densecue.data.video_files import BadFileError, VideoFile
from densecue.devices import choose_device, predicting, prediction_dtype
from densecue.errors import InputError, suggest
from densecue.formats.subtitles import SUBTITLE_SUFFIXES, read_subtitles
from densecue.pretrained import Pretrained
from densecue.schema import Event
from densecue.video.container import Source, name_of, open_video
from densecue.video.frames import FrameSampler
from densecue.video.speech import Whisper, embedded_subtitles

logger = logging.getLogger(__name__)

_BATCH = {"cpu": 8, "cuda": 128}

Lines = tuple[Event, ...]
_Parts = tuple[Callable[[torch.Tensor], torch.Tensor], Callable[[Image], torch.Tensor]]
"""An encoder's network, and what turns a picture into its input."""


class FrameEncoder:
    def __init__(self, recipe: Extraction, device: torch.device) -> None:
        self._normalized, self._device = recipe.normalized, device
        self._dtype = prediction_dtype("auto", device)
        loaders = {TIMM: _timm, SIGLIP: _siglip}
        load = next((loaders[k] for k in loaders if recipe.encoder.startswith(k)), _open_clip)
        try:
            self._network, self._preprocess = load(recipe, device)
        except Exception as error:  # Network, hub and checkpoint errors share no base class.
            raise InputError(f"cannot load the frame encoder {recipe.encoder}: {error}") from None

    @property
    def short_side(self) -> int | None:
        """The size that frames may come shrunk to, if that is how their preprocessing begins."""
        first: Any = next(iter(getattr(self._preprocess, "transforms", ())), None)
        size = getattr(first, "size", None)
        return size if isinstance(size, int) and first.interpolation.value == "bicubic" else None

    def encode(self, frames: Iterable[tuple[Image, int]]) -> np.ndarray:
        """The features (samples, width) of frames that each stand for some samples."""
        # Shrunk one by one: a batch of whole 4K frames would take gigabytes.
        small = ((self._preprocess(image), count) for image, count in frames)
        size = _BATCH.get(self._device.type, 8)
        parts = []
        repeats: list[int] = []
        # The next batch is decoded, on all cores, while this one is encoded.
        with predicting(self._device, self._dtype), ThreadPoolExecutor(1) as thread:
            coming = thread.submit(list, islice(small, size))
            while batch := coming.result():
                coming = thread.submit(list, islice(small, size))
                pixels, counts = zip(*batch, strict=True)
                # Convolutions on a CPU are faster in this order.
                images = torch.stack(pixels).to(self._device, memory_format=torch.channels_last)
                # A copy, as a class token may be a view that keeps all the others in memory.
                rows = self._network(images).to(torch.float32, copy=True)
                if self._normalized:
                    # Only at unit length is half precision sure to be enough.
                    rows = torch.nn.functional.normalize(rows, dim=1).half()
                parts.append(rows)
                repeats += counts
        return np.repeat(torch.cat(parts).cpu().numpy(), repeats, axis=0)


def _timm(recipe: Extraction, device: torch.device) -> _Parts:
    import timm

    name = recipe.encoder.removeprefix(TIMM)
    model: Any = timm.create_model(name, pretrained=True, num_classes=0).to(device).eval()
    return model, timm.data.create_transform(**timm.data.resolve_model_data_config(model))


def _siglip(recipe: Extraction, device: torch.device) -> _Parts:
    from transformers import AutoImageProcessor, AutoModel

    if recipe.encoder.endswith("naflex"):
        raise InputError("name one with a fixed size, which ends in that size")
    source = Pretrained(recipe.encoder)
    processor, model = source.load(AutoImageProcessor), source.load(AutoModel)
    tower = model.vision_model.to(device).eval()
    return (
        lambda images: tower(images).pooler_output,
        lambda image: processor(image, return_tensors="pt")["pixel_values"][0],
    )


def _open_clip(recipe: Extraction, device: torch.device) -> _Parts:
    import open_clip

    name, _, weights = recipe.encoder.partition("/")
    config = open_clip.get_model_config(name)
    if config is None:
        raise InputError(f"open_clip has no {name}. {suggest(name, open_clip.list_models())}")
    tags = open_clip.list_pretrained_tags_by_model(name)
    if weights not in tags and not Path(weights).is_file():
        raise InputError(f"{weights} is neither a file nor one of the tags {', '.join(tags)}")
    # open_clip only warns of this, and then gives other features.
    needs_quick_gelu = open_clip.get_pretrained_cfg(name, weights).get("quick_gelu")
    if needs_quick_gelu and not config.get("quick_gelu"):
        raise InputError(f"these weights need QuickGELU: name {name}-quickgelu/{weights}")
    if recipe.weights not in (None, weights_fingerprint(recipe.encoder)):
        raise InputError("the file no longer holds the weights that the features were made with")
    model, _, preprocess = open_clip.create_model_and_transforms(name, pretrained=weights)
    return model.visual.to(device).eval(), preprocess


class _Transcript(NamedTuple):
    origin: str
    language: str | None
    read: Callable[[], Lines]


class Extractor:
    """Loads each model when a video first needs it."""

    def __init__(self, recipe: Extraction, device: torch.device | None = None) -> None:
        self.recipe = recipe
        self._device = device or choose_device(None)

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
        frames = FrameSampler(source, self.recipe.fps, self._encoder.short_side)
        return self._encoder.encode(frames), round(frames.duration, 3)

    def speech(
        self,
        video: VideoFile | bytes,
        duration: float,
        allow: Collection[str] = (),
        languages: Sequence[str] = (),
        annotations: AnnotationSets = (),
    ) -> Extracted:
        """The lines from the first of the recipe's sources that has any.

        Speech in none of `languages` is refused. Lines that repeat `annotations` are no speech.
        """
        expected = [chosen] if (chosen := self.recipe.language_code) else languages
        repeated: str | None = None

        @cache
        def spoken(transcript: _Transcript) -> Lines:
            nonlocal repeated
            origin, lines = transcript.origin, transcript.read()
            if checks.is_telemetry(lines):
                logger.info("Not speech but a camera's telemetry: %s", origin)
                return ()
            if any(checks.repeats_annotations(lines, events) for events in annotations):
                repeated = annotations_key(annotations)
                return ()
            return training_events(checks.checked_speech(origin, lines, duration, allow), duration)

        def taken(transcript: _Transcript, kind: SpeechSource) -> Extracted:
            lines = spoken(transcript)
            return Extracted(None, None, duration, lines, kind, transcript.language, repeated)

        takes_any = "speech_language" in allow
        foreign: dict[_Transcript, str] = {}
        for kind in self.recipe.speech:
            for each in self._transcripts(kind, video):
                found = each.language or checks.other_language(spoken(each), expected)
                if expected and found and found not in expected:
                    foreign[each] = found
                elif spoken(each):
                    return taken(each, kind)
            if takes_any and (other := next(filter(spoken, foreign), None)):
                return taken(other, kind)
        for each, code in foreign.items():
            if languages and not takes_any:
                raise checks.speech_refusal(
                    "speech_language",
                    f"the language of {each.origin} is {code}, but the model was trained on "
                    f"speech in {', '.join(expected)}. Give it subtitles in that language",
                )
            logger.info("Not read, being in %s and not in %s: %s", code, expected[0], each.origin)
        if isinstance(video, VideoFile) and "files" in self.recipe.speech:
            for file in video.subtitle_files(None):
                if file.suffix.lower() not in SUBTITLE_SUFFIXES:
                    raise BadFileError(
                        f"{file} holds subtitles in a format that densecue does not read. Convert "
                        "it to SRT, or leave `files` out of dataset.videos.speech or --speech."
                    )
        return Extracted(duration=duration, repeated_annotations=repeated)

    def _transcripts(self, kind: SpeechSource, video: VideoFile | bytes) -> Iterator[_Transcript]:
        source, language = video if isinstance(video, bytes) else video.path, self.recipe.language
        if kind == "embedded":
            origin = f"the subtitles in {name_of(source)}"
            for code, lines in embedded_subtitles(source, language):
                yield _Transcript(origin, code, partial(tuple, lines))
        elif kind == "whisper":
            transcribe = partial(self._whisper.transcribe, source)
            yield _Transcript(f"the sound of {name_of(source)}", None, transcribe)
        elif isinstance(video, VideoFile):
            for file, code in video.subtitle_files(language).items():
                if file.suffix.lower() in SUBTITLE_SUFFIXES:
                    yield _Transcript(file.name, code, partial(_subtitles, file))


def _subtitles(file: Path) -> Lines:
    try:
        return read_subtitles(file)
    except InputError as error:
        raise BadFileError(str(error)) from None


class FolderFiller:
    """Extracts one video a call into a feature folder. Returns why it failed, if it did.

    Of a video's subtitles in several languages, those in the captions' come first.
    """

    def __init__(
        self, folder: FeatureFolder, allow: Collection[str], caption_language: str | None
    ) -> None:
        self._folder, self._extractor = folder, Extractor(folder.recipe)
        self._allow, self._preferred = [*allow], list[str]()
        if caption_language and not folder.recipe.language:
            self._allow, self._preferred = [*allow, "speech_language"], [caption_language]

    def __call__(self, item: tuple[VideoFile, AnnotationSets]) -> str | None:
        video, answers = item
        keys, earlier = self._folder.keys(video), self._folder.record(video.id)
        # A change to the speech alone does not cost the frames again.
        duration = earlier.duration if earlier and earlier.frames_key == keys[0] else None
        try:
            if duration is None:
                features, duration = self._extractor.features(video.path)
                self._folder.write_features(video.id, features)
            heard = self._extractor.speech(video, duration, self._allow, self._preferred, answers)
            record = replace(heard, frames_key=keys[0], speech_key=keys[1])
        except BadFileError as error:
            record = Extracted(*keys, duration, error=str(error))
        self._folder.write_record(video.id, record)
        return record.error
