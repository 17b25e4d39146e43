"""Draft one video of many, where a bad one must not stop the rest."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

from densecue import progress
from densecue.config.card import SpeechSource
from densecue.config.drafting import Drafting
from densecue.data.extracted import Extraction
from densecue.data.video_files import BadFileError, VideoFile
from densecue.drafting.describer import Describer
from densecue.drafting.scenes import find_scenes, key_frames, split_long
from densecue.inference.captioner import choose_device
from densecue.inference.corpus import Outcome
from densecue.schema import Event
from densecue.video.extractor import Extractor
from densecue.video.frames import frames_at

# No describer looks at more, and a film's worth of whole 4K frames would fill the memory.
_LONGEST_SIDE = 1024


class Drafter:
    def __init__(
        self,
        settings: Drafting,
        device: str | None,
        speech: Sequence[SpeechSource] | None,
        allow: Collection[str] = (),
    ) -> None:
        self._settings, self._device = settings, choose_device(device)
        values: dict[str, Any] = settings.model_dump(include={"encoder", "fps"})
        values["normalized"] = True
        values |= {} if speech is None else {"speech": list(speech)}
        self._extractor = Extractor(Extraction.parse(values, "drafting"), self._device, allow)

    @cached_property
    def _describer(self) -> Describer:
        return Describer(self._settings, self._device)

    def __call__(self, video: VideoFile) -> Outcome:
        try:
            return Outcome(video.id, self._events(video))
        except BadFileError as error:
            return Outcome(video.id, error=str(error))
        finally:
            progress.end(video.id)

    def _events(self, video: VideoFile) -> list[Event]:
        settings, fps = self._settings, self._settings.fps
        features, duration = self._extractor.features(video.path)
        speech = self._extractor.speech(video, duration).lines
        scenes = find_scenes(features, settings.beta, settings.min_seconds * fps)
        longest = settings.max_seconds * fps
        scenes = [part for scene in scenes for part in split_long(features, scene, longest)]
        chosen = [key_frames(features, scene, settings.frames) for scene in scenes]
        describer, events = self._describer, list[Event]()
        images = frames_at(video.path, fps, [n for part in chosen for n in part], _LONGEST_SIDE)
        for done, (scene, numbers) in enumerate(zip(scenes, chosen, strict=True)):
            progress.advance(video.id, done, len(scenes), "scenes")
            start = scene.start / fps
            end = duration if scene is scenes[-1] else scene.stop / fps
            said = [line.sentence for line in speech if start <= (line.start + line.end) / 2 < end]
            sentence = describer.describe([next(images) for _ in numbers], " ".join(said))
            if events and events[-1].sentence == sentence and events[-1].end == start:
                start = events.pop().start
            if sentence:
                events.append(Event(start, end, sentence))
        return events
