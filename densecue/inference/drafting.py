"""Captions with no trained model: an image-text model describes each scene of a video."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from PIL.Image import Image

from densecue import progress
from densecue.config.card import Drafting, SpeechSource
from densecue.data.extracted import Extraction
from densecue.data.video_files import BadFileError, VideoFile
from densecue.devices import prediction_dtype
from densecue.errors import InputError
from densecue.inference.captioner import Outcome, choose_device
from densecue.pretrained import Pretrained
from densecue.retrieval.store import adaptive_threshold, scene_starts, unit_length
from densecue.schema import Event
from densecue.video.extractor import Extractor
from densecue.video.frames import frames_at

# An adaptive threshold finds cuts even in the noise of a video where nothing moves.
_SMALLEST_CHANGE = 0.02
# No describer looks at more, and a film's worth of whole 4K frames would fill the memory.
_LONGEST_SIDE = 1024
PROMPT = "Describe what happens in this scene in one short sentence."
_LONGEST_SPEECH = 600
_MEDIA = ("image", "video", "audio")
# Some tokenizers also add plain words and runs of spaces, which are text already.
_MARKER = re.compile(r"[^\w\s].*\S")


def find_scenes(features: np.ndarray, beta: float, fewest_frames: float) -> list[range]:
    if len(features) == 1:
        return [range(1)]
    threshold = max(adaptive_threshold(features, beta), _SMALLEST_CHANGE)
    edges = [*scene_starts(features, threshold), len(features)]
    while len(edges) > 2 and min(lengths := np.diff(edges)) < fewest_frames:
        # The shortest scene joins the neighbour that it is more like.
        scene = int(lengths.argmin())
        cuts = [cut for cut in (scene, scene + 1) if 0 < cut < len(edges) - 1]
        del edges[max(cuts, key=lambda cut: _likeness(features, *edges[cut - 1 : cut + 2]))]
    return [range(start, end) for start, end in pairwise(edges)]


def split_long(features: np.ndarray, scene: range, most_frames: float) -> list[range]:
    """Quick cuts all join one scene, and slow changes make no cut. One sentence serves neither."""
    if len(scene) <= max(1, most_frames):
        return [scene]
    sums = features[scene.start : scene.stop].cumsum(axis=0, dtype=np.float32)
    likeness = np.vecdot(unit_length(sums[:-1]), unit_length(sums[-1] - sums[:-1]))
    # Within the middle half, so that no part is a sliver.
    margin = len(likeness) // 4
    cut = margin + 1 + int(likeness[margin : len(likeness) - margin].argmin())
    halves = scene[:cut], scene[cut:]
    return [part for half in halves for part in split_long(features, half, most_frames)]


def _likeness(features: np.ndarray, start: int, cut: int, end: int) -> float:
    parts = (features[start:cut], features[cut:end])
    before, after = unit_length(np.stack([part.mean(axis=0, dtype=np.float32) for part in parts]))
    return float(before @ after)


def key_frames(features: np.ndarray, scene: range, count: int) -> list[int]:
    """The most typical frame of each of `count` equal parts of the scene."""
    chosen = []
    for part in np.array_split(np.array(scene), min(count, len(scene))):
        frames = unit_length(features[part].astype(np.float32))
        chosen.append(int(part[(frames @ frames.mean(axis=0)).argmax()]))
    return chosen


class Describer:
    def __init__(self, settings: Drafting, device: torch.device) -> None:
        from transformers import AutoModelForImageTextToText, AutoProcessor

        self._settings, name, dtype = settings, settings.describer, prediction_dtype("auto", device)
        self._processor = Pretrained(name).load(AutoProcessor)
        self._model = Pretrained(name).load(AutoModelForImageTextToText, dtype=dtype)
        self._model.to(device).eval()
        self._chats = bool(getattr(self._processor, "chat_template", None))
        if not self._chats and settings.frames > 1:
            raise InputError(f"{name} has no chat template, so it takes one frame: set frames=1")
        # Processors look for their markers in the text before any tokenizer option applies.
        tokenizer = self._processor.tokenizer
        named = (getattr(self._processor, f"{kind}_token", "") for kind in _MEDIA)
        markers = {*tokenizer.get_added_vocab(), *tokenizer.all_special_tokens, *map(str, named)}
        self._markers = sorted(marker for marker in markers if _MARKER.fullmatch(marker))
        # Tiles are for reading documents, and cost a frame's time each.
        if hasattr(self._processor.image_processor, "do_image_splitting"):
            self._processor.image_processor.do_image_splitting = False

    @torch.inference_mode()
    def describe(self, frames: Sequence[Image], speech: str) -> str:
        inputs = self._inputs(frames, speech).to(self._model.device, dtype=self._model.dtype)
        tokens = self._model.generate(
            **inputs, max_new_tokens=self._settings.max_tokens, do_sample=False
        )[0]
        # A plain captioner goes on from its prompt, which is then the start of the caption.
        if self._chats and not self._model.config.is_encoder_decoder:
            tokens = tokens[inputs["input_ids"].shape[1] :]
        text = " ".join(self._processor.decode(tokens, skip_special_tokens=True).split())
        return whole_sentences(text)

    def _inputs(self, frames: Sequence[Image], speech: str) -> Any:
        prompt = self._settings.prompt and self._as_text(self._settings.prompt)
        if not self._chats:
            return self._processor(images=list(frames), text=prompt, return_tensors="pt")
        heard = f'Someone says: "{self._as_text(speech[:_LONGEST_SPEECH])}"\n' if speech else ""
        content: list[dict[str, Any]] = [{"type": "image", "image": frame} for frame in frames]
        content.append({"type": "text", "text": heard + (prompt or PROMPT)})
        return self._processor.apply_chat_template(
            [{"role": "user", "content": content}],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        )

    def _as_text(self, text: str) -> str:
        """With a space inside each marker such as `<image>`, which the model then reads as text."""
        for marker in self._markers:
            text = text.replace(marker, f"{marker[0]} {marker[1:]}")
        return text


def whole_sentences(text: str) -> str:
    """Without a last sentence that the token limit cut off, unless it is the only one."""
    whole = re.match(r".*[.!?。][\"”']?(?=\s|$)", text)
    return whole[0] if whole else text


class Drafter:
    def __init__(
        self,
        settings: Drafting,
        device: str | None,
        speech: Sequence[SpeechSource] | None,
        allow: Collection[str] = (),
    ) -> None:
        self._settings, self._device, self._allow = settings, choose_device(device), allow
        values = {"encoder": settings.encoder, "fps": settings.fps, "normalized": True}
        sources = {} if speech is None else {"speech": list(speech)}
        self._extractor = Extractor(Extraction.parse(values | sources, "drafting"), self._device)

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
        speech = self._extractor.speech(video, duration, self._allow).speech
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
