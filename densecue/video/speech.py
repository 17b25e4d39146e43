"""The subtitles and sound of a video file, and its transcription with Whisper."""

import warnings
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import av
import numpy as np
import torch
from av.stream import Disposition, Stream
from av.subtitles.subtitle import AssSubtitle

from densecue.errors import InputError
from densecue.formats.subtitles import language_code, track_events
from densecue.pretrained import Pretrained
from densecue.schema import Event
from densecue.video.container import (
    Source,
    continuous_packets,
    length_of,
    open_video,
    require_within_limit,
    seconds_from_start,
)

SAMPLE_RATE = 16_000
_TEXT_CODECS = ("mov_text", "srt", "subrip", "webvtt", "ass", "ssa", "text")
_SIDE_TRACK = Disposition.forced | Disposition.comment | Disposition.visual_impaired
_SIDE_TITLES = ("forced", "signs", "commentary")
_OPPOSITE_PHASE = -0.5

# 60 dB below full scale.
_SILENT = 1e-3
# Each passage costs Whisper a whole window, and a shorter pause does not mislead it.
_LONGEST_PAUSE_SECONDS = 5
_MARGIN_MILLISECONDS = 200
# Whisper also hears this much around a passage, in case the detector missed a soft word.
_CONTEXT_SECONDS = 1
# Whisper moves through a piece by its own timestamps. The pieces only bound the memory.
_PIECE_SECONDS = 600
_WINDOW_SECONDS = 30
# The thresholds of Whisper's paper, for sound without speech and for a phrase stuck in a loop.
_NO_SPEECH = {"no_speech_threshold": 0.6, "logprob_threshold": -1.0}
_LOOPING = 2.4
# No sampling at higher temperatures: a video must always give the same words.
_GREEDY = {"temperature": 0.0, "num_beams": 1}

Track = TypeVar("Track", bound=Stream)


def embedded_subtitles(
    source: Source, language: str | None = None
) -> list[tuple[str | None, tuple[Event, ...]]]:
    """The language and lines of each text track, the likeliest to hold the speech first.

    Subtitles made of pictures are passed over, and so are forced ones and commentaries.
    """
    cues: dict[int, list[tuple[float, float, str]]] = defaultdict(list)
    with open_video(source) as container:
        streams = [s for s in container.streams.subtitles if _is_text(s) and not _is_side_track(s)]
        for packet in container.demux(streams) if streams else ():
            start = seconds_from_start(container, packet)
            if start is None or not packet.size:
                continue
            texts = (p.ass for p in packet.decode() if isinstance(p, AssSubtitle))
            end = start + length_of(packet)
            cues[packet.stream.index] += [(start, end, t.decode(errors="replace")) for t in texts]
        tracks = [(_language(s), track_events(cues[s.index])) for s in _ranked(streams, language)]
    return [(code, lines) for code, lines in tracks if lines]


def _is_text(stream: Stream) -> bool:
    return stream.codec_context is not None and stream.codec_context.name in _TEXT_CODECS


def _language(stream: Stream) -> str | None:
    return language_code(stream.language or "")


def _is_side_track(stream: Stream) -> bool:
    title = stream.metadata.get("title", "").lower()
    return bool(stream.disposition & _SIDE_TRACK) or any(word in title for word in _SIDE_TITLES)


def _ranked(streams: Sequence[Track], language: str | None) -> list[Track]:
    """The main tracks first: those in `language`, and then the default one."""
    code = language_code(language or "")

    def rank(stream: Stream) -> tuple[bool, ...]:
        is_foreign = code is not None and _language(stream) != code
        return _is_side_track(stream), is_foreign, not stream.disposition & Disposition.default

    return sorted(streams, key=rank)


def sound(
    source: Source, piece_seconds: int, language: str | None = None
) -> Iterator[tuple[float, np.ndarray]]:
    """Pieces of mono sound at 16 kHz, each with its start. None for a video without sound."""
    with open_video(source) as container:
        streams = [stream for stream in container.streams.audio if stream.codec_context is not None]
        if not streams:
            return
        stream = _ranked(streams, language)[0]
        resampler, form = av.AudioResampler(), None
        parts: list[np.ndarray] = []
        start, samples = 0.0, 0
        for packet in continuous_packets(container):
            try:
                frames = stream.decode(packet) if packet.stream is stream else []
            except av.InvalidDataError:
                continue
            for frame in frames:
                # A broadcast may change from stereo to surround, and a resampler takes one form.
                if form != (form := (frame.format.name, frame.layout.name, frame.rate)):
                    resampler = av.AudioResampler("fltp", "stereo", SAMPLE_RATE)
                reached = start + samples / SAMPLE_RATE
                time = seconds_from_start(container, frame)
                time = reached if time is None else time
                require_within_limit(time)
                if parts and (samples >= piece_seconds * SAMPLE_RATE or abs(time - reached) > 1):
                    yield start, _mono(parts)
                    parts, samples = [], 0
                if not parts:
                    start = time
                for resampled in resampler.resample(frame):
                    parts.append(resampled.to_ndarray())
                    samples += resampled.samples
        if parts:
            yield start, _mono(parts)


def _mono(stereo_parts: list[np.ndarray]) -> np.ndarray:
    """A miswired microphone puts one channel in opposite phase, so that their sum is silence."""
    left, right = np.concatenate(stereo_parts, axis=1)
    for first in range(0, len(left), SAMPLE_RATE):
        a, b = left[first : first + SAMPLE_RATE], right[first : first + SAMPLE_RATE]
        if a @ b < _OPPOSITE_PHASE * np.linalg.norm(a) * np.linalg.norm(b):
            b *= -1
    # FFmpeg's own weight, which gives a mono track back at its level.
    return np.asarray((left + right) * 0.5**0.5)


@dataclass(frozen=True)
class Passage:
    """Speech without a long pause."""

    start: float
    samples: np.ndarray
    voiced: list[tuple[float, float]]
    """In seconds from the passage's start."""

    def voiced_part(self, start: float, end: float) -> tuple[float, float] | None:
        """The span without the silence at its ends, or None if it has no voice."""
        within = [(a, b) for a, b in self.voiced if a < end and b > start]
        return (max(start, within[0][0]), min(end, within[-1][1])) if within else None


class VoiceDetector:
    def __init__(self) -> None:
        threads = torch.get_num_threads()
        import silero_vad

        # Importing it leaves the whole process one thread.
        torch.set_num_threads(threads)
        self._find = silero_vad.get_speech_timestamps
        with warnings.catch_warnings():
            # Its loader uses deprecated calls, which a user can do nothing about.
            warnings.simplefilter("ignore")
            self._model = silero_vad.load_silero_vad()

    def passages(self, samples: np.ndarray) -> list[Passage]:
        peak = np.abs(samples).max(initial=0)
        if peak < _SILENT:
            return []
        # The detector misses a voice that was recorded quietly.
        loud = torch.from_numpy(samples / peak)
        groups: list[list[tuple[float, float]]] = []
        for found in self._find(loud, self._model, speech_pad_ms=_MARGIN_MILLISECONDS):
            start, end = found["start"] / SAMPLE_RATE, found["end"] / SAMPLE_RATE
            if not groups or start - groups[-1][-1][1] > _LONGEST_PAUSE_SECONDS:
                groups.append([])
            groups[-1].append((start, end))
        return [_passage(samples, spans) for spans in groups]


def _passage(samples: np.ndarray, spans: list[tuple[float, float]]) -> Passage:
    start, end = max(0, spans[0][0] - _CONTEXT_SECONDS), spans[-1][1] + _CONTEXT_SECONDS
    heard = samples[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)]
    return Passage(start, heard, [(a - start, b - start) for a, b in spans])


class Whisper:
    def __init__(self, name: str, language: str | None, device: torch.device) -> None:
        from transformers import WhisperForConditionalGeneration, WhisperProcessor
        from transformers.utils import logging

        logging.set_verbosity_error()
        self._processor = Pretrained(name).load(WhisperProcessor)
        model = Pretrained(name).load(WhisperForConditionalGeneration, dtype=torch.float32)
        self._model = model.to(device).eval()
        self._language, self._voices = language, VoiceDetector()
        self._task: dict[str, Any] = {}
        if getattr(model.generation_config, "is_multilingual", False):
            if language and f"<|{language}|>" not in model.generation_config.lang_to_id:
                raise InputError(f"{name} has no language {language}. Give a code such as en.")
            self._task = {"task": "transcribe", "language": language}

    @torch.inference_mode()
    def transcribe(self, source: Source) -> tuple[Event, ...]:
        lines: list[Event] = []
        for start, samples in sound(source, _PIECE_SECONDS, self._language):
            # Whisper invents words for silence and music, so it hears only what has a voice.
            passages = self._voices.passages(samples)
            task = self._task_for(passages)
            for passage in passages:
                offset = start + passage.start
                for line in self._lines(passage.samples, task):
                    if span := passage.voiced_part(line.start, line.end):
                        lines.append(Event(offset + span[0], offset + span[1], line.sentence))
        return tuple(lines)

    def _task_for(self, passages: Sequence[Passage]) -> dict[str, Any]:
        """A word or two cannot tell the language, so it is judged by several passages at once."""
        if not self._task or self._language or len(passages) < 2:
            return self._task
        heard = np.concatenate([passage.samples for passage in passages])
        inputs = self._inputs(heard[: _WINDOW_SECONDS * SAMPLE_RATE])
        token = self._model.detect_language(inputs.input_features)
        return {**self._task, "language": self._processor.decode(token)}

    def _inputs(self, samples: np.ndarray) -> Any:
        return self._processor(
            samples,
            sampling_rate=SAMPLE_RATE,
            truncation=False,
            padding="longest" if len(samples) > _WINDOW_SECONDS * SAMPLE_RATE else "max_length",
            return_attention_mask=True,
            return_tensors="pt",
        ).to(self._model.device)

    def _lines(self, samples: np.ndarray, task: dict[str, Any]) -> Iterator[Event]:
        length = len(samples) / SAMPLE_RATE
        settings = task | _NO_SPEECH | _GREEDY | {"return_timestamps": True}
        result = self._model.generate(**self._inputs(samples), **settings, return_segments=True)
        before = ""
        for segment in result["segments"][0]:
            text = self._processor.decode(segment["tokens"], skip_special_tokens=True).strip()
            start, end = float(segment["start"]), min(float(segment["end"]), length)
            raw = text.encode()
            loops = text == before or len(raw) > _LOOPING * len(zlib.compress(raw))
            if text and start < end and not loops:
                yield Event(start, end, text)
            before = text
