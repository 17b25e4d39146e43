"""Drafts: an image-text model describes each scene of a video, with no training."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from PIL.Image import Image

from densecue import progress
from densecue.config.card import Drafting, SpeechSource
from densecue.data.extracted import Extraction
from densecue.data.input_checks import could_be_in
from densecue.data.video_files import BadFileError, VideoFile
from densecue.devices import choose_device, prediction_dtype
from densecue.errors import InputError
from densecue.formats.subtitles import language_code, language_name
from densecue.inference.library import Outcome
from densecue.pretrained import Pretrained
from densecue.retrieval.encoders import siglip_tokens
from densecue.retrieval.store import adaptive_threshold, scene_starts, unit_length
from densecue.schema import Event
from densecue.video.extractor import Extractor
from densecue.video.frames import frames_at
from densecue.video.vision_language import REQUEST, Chat, Question

# An adaptive threshold finds cuts even in the noise of a video where nothing moves.
_SMALLEST_CHANGE = 0.02
# No describer looks at more, and a film's worth of whole 4K frames would fill the memory.
_LONGEST_SIDE = 1024
# The first candidate is the likeliest caption, and the others are drawn.
_GREEDY, _TEMPERATURE = 1e-3, 0.6


def _cut_threshold(features: np.ndarray, beta: float) -> float:
    return max(adaptive_threshold(features, beta), _SMALLEST_CHANGE)


def find_scenes(features: np.ndarray, beta: float, fewest_frames: float) -> list[range]:
    if len(features) == 1:
        return [range(1)]
    edges = [*scene_starts(features, _cut_threshold(features, beta)), len(features)]
    while len(edges) > 2 and min(lengths := np.diff(edges)) < fewest_frames:
        # The shortest scene joins the neighbour that it is more like.
        scene = int(lengths.argmin())
        cuts = [cut for cut in (scene, scene + 1) if 0 < cut < len(edges) - 1]
        del edges[max(cuts, key=lambda cut: _likeness(features, *edges[cut - 1 : cut + 2]))]
    return [range(start, end) for start, end in pairwise(edges)]


def split_mixed(
    features: np.ndarray, scene: range, cut: float, fewest_frames: float
) -> list[range]:
    """A dissolve makes no cut, yet one sentence for both of its sides would leave one out.

    The parts may differ less than the frames at a `cut` do, if they last the longer.
    """
    firsts = np.arange(1, len(scene))
    fits = np.minimum(firsts, len(scene) - firsts) >= fewest_frames
    if not fits.any():
        return [scene]
    changes = 1 - _likeness_at_cuts(features, scene)
    # Ward's criterion: how much of the frames' spread a cut would explain.
    gains = fits * changes * firsts * (len(scene) - firsts) / len(scene)
    best = int(gains.argmax())
    if 3 * gains[best] <= cut * max(fewest_frames, 3) or changes[best] < 3 * _SMALLEST_CHANGE:
        return [scene]
    halves = scene[: best + 1], scene[best + 1 :]
    return [part for half in halves for part in split_mixed(features, half, cut, fewest_frames)]


def split_long(features: np.ndarray, scene: range, most_frames: float) -> list[range]:
    """Quick cuts all join one scene, and slow changes make no cut. One sentence serves neither."""
    if len(scene) <= max(1, most_frames):
        return [scene]
    likeness = _likeness_at_cuts(features, scene)
    # Within the middle half, so that no part is a sliver.
    margin = len(likeness) // 4
    cut = margin + 1 + int(likeness[margin : len(likeness) - margin].argmin())
    halves = scene[:cut], scene[cut:]
    return [part for half in halves for part in split_long(features, half, most_frames)]


def _likeness_at_cuts(features: np.ndarray, scene: range) -> np.ndarray:
    """For a cut after each frame but the last, the cosine of the two parts' mean frames."""
    sums = features[scene.start : scene.stop].cumsum(axis=0, dtype=np.float32)
    return np.asarray(np.vecdot(unit_length(sums[:-1]), unit_length(sums[-1] - sums[:-1])))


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


def scenes_of(features: np.ndarray, settings: Drafting) -> list[range]:
    fewest, most = settings.min_seconds * settings.fps, settings.max_seconds * settings.fps
    scenes = find_scenes(features, settings.beta, fewest)
    if len(features) > 1:
        cut = _cut_threshold(features, settings.beta)
        scenes = [part for scene in scenes for part in split_mixed(features, scene, cut, fewest)]
    return [part for scene in scenes for part in split_long(features, scene, most)]


class Judge:
    """A SigLIP model, which says how well captions fit frames."""

    def __init__(self, name: str, device: torch.device) -> None:
        from transformers import AutoModel, AutoProcessor

        self._processor = Pretrained(name).load(AutoProcessor)
        self._model = Pretrained(name).load(AutoModel).to(device).eval()
        if not hasattr(self._model, "logit_bias"):
            raise InputError(f"judge={name} is no SigLIP model")

    @torch.inference_mode()
    def chances(self, frames: Sequence[Image], captions: Sequence[str]) -> list[float]:
        """For each caption, SigLIP's own probability that it belongs to the mean frame."""
        inputs = self._processor.image_processor(list(frames), return_tensors="pt")
        inputs["input_ids"] = siglip_tokens(self._processor.tokenizer, self._model, captions)
        logits = self._model(**inputs.to(self._model.device)).logits_per_text
        return list(logits.mean(dim=1).sigmoid().tolist())


class Describer:
    def __init__(self, settings: Drafting, device: torch.device) -> None:
        from transformers import AutoModelForImageTextToText

        self._settings, self._device, source = settings, device, Pretrained(settings.describer)
        self._chat = Chat(source)
        if settings.language and not self._chat.has_template:
            raise InputError(f"{source.name} has no chat template, so it cannot be told a language")
        dtype = prediction_dtype("auto", device)
        self._model = source.load(AutoModelForImageTextToText, dtype=dtype).to(device).eval()

    @cached_property
    def _judge(self) -> Judge | None:
        return Judge(name, self._device) if (name := self._settings.judge) else None

    def describe(self, frames: Sequence[Image], speech: str) -> tuple[str, float | None]:
        """The truest of several captions, and the judge's confidence in it."""
        captions = self._in_language(self.candidates(frames, speech))
        if not (captions and self._judge):
            return next(iter(captions), ""), None
        chances = self._judge.chances(frames, captions)
        return captions[int(np.argmax(chances))], max(chances)

    @torch.inference_mode()
    def candidates(self, frames: Sequence[Image], speech: str) -> list[str]:
        inputs = self._inputs(frames, speech).to(self._device, dtype=self._model.dtype)
        count = self._settings.candidates if self._settings.judge else 1
        temperatures = torch.tensor([_GREEDY] + [_TEMPERATURE] * (count - 1), device=self._device)
        # A scene gets the same drafts wherever it comes in a run.
        with torch.random.fork_rng([self._device] if self._device.type == "cuda" else []):
            torch.manual_seed(0)
            tokens = self._model.generate(
                **inputs,
                max_new_tokens=self._settings.max_tokens,
                do_sample=True,
                num_beams=1,
                temperature=1.0,
                num_return_sequences=count,
                logits_processor=[lambda _, scores: scores / temperatures[:, None]],
            )
        # A plain captioner goes on from its prompt, which is then the start of the caption.
        if self._chat.has_template and not self._model.config.is_encoder_decoder:
            tokens = tokens[:, inputs["input_ids"].shape[1] :]
        texts = self._chat.processor.batch_decode(tokens, skip_special_tokens=True)
        whole = (whole_sentences(" ".join(text.split())) for text in texts)
        return list(dict.fromkeys(filter(None, whole)))

    def _inputs(self, frames: Sequence[Image], speech: str) -> Any:
        prompt, language = self._settings.prompt, self._settings.language
        if not self._chat.has_template:
            text, middle = prompt and self._chat.as_text(prompt), frames[len(frames) // 2]
            return self._chat.processor(images=[middle], text=text, return_tensors="pt")
        request = (prompt or REQUEST) + (
            f" Answer in {language_name(language)}." if language else ""
        )
        return self._chat.inputs([Question(frames, speech, request)])

    def _in_language(self, captions: list[str]) -> list[str]:
        if not (language := self._settings.language):
            return captions
        code = language_code(language) or language
        kept = [text for text in captions if could_be_in(text, code)]
        if captions and not kept:
            raise BadFileError(
                f"{self._settings.describer} was asked for {language_name(language)}, and wrote "
                f"{captions[0]!r}. Give a --describer that knows the language."
            )
        return kept


def whole_sentences(text: str) -> str:
    """Without a last sentence that the token limit cut off, unless it is the only one."""
    whole = re.match(r".*[.!?。][\"”']?(?=\s|$)", text)
    return whole[0] if whole else text


class Drafter:
    """A worker of `caption`. With `make_localiser`, a trained model's events replace the scenes."""

    def __init__(
        self,
        settings: Drafting,
        device: str | None,
        speech: Sequence[SpeechSource] | None,
        allow: Collection[str] = (),
        make_localiser: Callable[[], Callable[[VideoFile], Outcome]] | None = None,
    ) -> None:
        self._settings, self._device, self._allow = settings, choose_device(device), allow
        values = {"encoder": settings.encoder, "fps": settings.fps, "normalized": True}
        sources = {} if speech is None else {"speech": list(speech)}
        self._extractor = Extractor(Extraction.parse(values | sources, "drafting"), self._device)
        self._localiser = make_localiser and make_localiser()

    @cached_property
    def _describer(self) -> Describer:
        return Describer(self._settings, self._device)

    def __call__(self, video: VideoFile) -> Outcome:
        try:
            return self._reworded(video) if self._localiser else self._drafted(video)
        except BadFileError as error:
            return Outcome(video.id, error=str(error))
        finally:
            progress.end(video.id)

    def _drafted(self, video: VideoFile) -> Outcome:
        settings, fps = self._settings, self._settings.fps
        features, duration = self._extractor.features(video.path)
        scenes = scenes_of(features, settings)
        edges = [*(scene.start / fps for scene in scenes), duration]
        spans = [Event(start, end, "") for start, end in pairwise(edges)]
        times = [
            [(n + 0.5) / fps for n in key_frames(features, s, settings.frames)] for s in scenes
        ]
        events: list[Event] = []
        for event in self._described(video, duration, spans, times):
            if events and (events[-1].sentence, events[-1].end) == (event.sentence, event.start):
                event = replace(event, start=events.pop().start)
            events.append(event)
        return Outcome(video.id, events, duration=duration)

    def _reworded(self, video: VideoFile) -> Outcome:
        assert self._localiser
        if (found := self._localiser(video)).error:
            return found
        middles = (np.arange(self._settings.frames) + 0.5) / self._settings.frames
        times = [(e.start + middles * (e.end - e.start)).tolist() for e in found.events]
        return replace(
            found, events=list(self._described(video, found.duration, found.events, times))
        )

    def _described(
        self, video: VideoFile, duration: float, spans: Sequence[Event], times: list[list[float]]
    ) -> Iterator[Event]:
        """`times` are those of each span's frames."""
        speech = self._extractor.speech(video, duration, self._allow).speech
        # Spans may overlap, so each is described once the video has reached its last frame.
        wanted = sorted((time, place) for place, own in enumerate(times) for time in own)
        images = frames_at(video.path, [time for time, _ in wanted], _LONGEST_SIDE)
        shown, events = defaultdict[int, list[Image]](list), dict[int, Event]()
        for (_, place), image in zip(wanted, images, strict=False):
            shown[place].append(image)
            if len(shown[place]) == len(times[place]):
                progress.advance(video.id, len(events), len(spans), "scenes")
                span = spans[place]
                said = [
                    s.sentence for s in speech if span.start <= (s.start + s.end) / 2 < span.end
                ]
                sentence, confidence = self._describer.describe(shown.pop(place), " ".join(said))
                confidence = span.confidence if confidence is None else confidence
                events[place] = replace(span, sentence=sentence, confidence=confidence)
        return (events[place] for place in sorted(events) if events[place].sentence)
