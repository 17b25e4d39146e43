"""Transcribe a video's sound with Whisper."""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from densecue.errors import InputError
from densecue.schema import Event
from densecue.video.container import Source
from densecue.video.speech import SAMPLE_RATE, sound
from densecue.video.voices import Passage, VoiceDetector

# Whisper moves through a piece by its own timestamps. The pieces only bound the memory.
_PIECE_SECONDS = 600
_WINDOW_SECONDS = 30
# The thresholds of Whisper's paper, for sound without speech and for a phrase stuck in a loop.
_NO_SPEECH = {"no_speech_threshold": 0.6, "logprob_threshold": -1.0}
_LOOPING = 2.4


class Whisper:
    def __init__(self, name: str, language: str | None, device: torch.device) -> None:
        from transformers import WhisperForConditionalGeneration, WhisperProcessor
        from transformers.utils import logging

        logging.disable_progress_bar()
        logging.set_verbosity_error()
        try:
            self._processor: Any = WhisperProcessor.from_pretrained(name, trust_remote_code=False)
            model: Any = WhisperForConditionalGeneration.from_pretrained(
                name, dtype=torch.float32, trust_remote_code=False
            )
        except Exception as error:  # Network, hub and checkpoint errors share no base class.
            raise InputError(f"cannot load the Whisper model {name}: {error}") from None
        self._model = model.to(device).eval()
        self._language, self._voices = language, VoiceDetector()
        self._task: dict[str, Any] = {}
        if getattr(model.generation_config, "is_multilingual", False):
            if language and f"<|{language}|>" not in model.generation_config.lang_to_id:
                raise InputError(f"{name} has no language {language}. Give a code such as en.")
            self._task = {"task": "transcribe", "language": language}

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
        with torch.inference_mode():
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
        with torch.inference_mode():
            # No sampling at higher temperatures: a video must always give the same words.
            result = self._model.generate(
                **self._inputs(samples),
                **task,
                **_NO_SPEECH,
                temperature=0.0,
                num_beams=1,
                return_timestamps=True,
                return_segments=True,
            )
        before = ""
        for segment in result["segments"][0]:
            text = self._processor.decode(segment["tokens"], skip_special_tokens=True).strip()
            start, end = float(segment["start"]), min(float(segment["end"]), length)
            loops = text == before or len(text.encode()) > _LOOPING * len(
                zlib.compress(text.encode())
            )
            if text and start < end and not loops:
                yield Event(start, end, text)
            before = text
