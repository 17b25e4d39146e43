"""Transcribe a video's sound with Whisper."""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from densecue.errors import InputError
from densecue.schema import Event
from densecue.video.container import Source
from densecue.video.speech import SAMPLE_RATE, sound

# Whisper moves through a piece by its own timestamps. The pieces only bound the memory.
_PIECE_SECONDS = 600
_WINDOW_SECONDS = 30
# Whisper invents words for silence. This is 60 dB below full scale.
_SILENT = 1e-3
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
            self._processor: Any = WhisperProcessor.from_pretrained(name)
            model: Any = WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float32)
        except Exception as error:  # Network, hub and checkpoint errors share no base class.
            raise InputError(f"cannot load the Whisper model {name}: {error}") from None
        self._model = model.to(device).eval()
        self._task: dict[str, Any] = {}
        if getattr(model.generation_config, "is_multilingual", False):
            if language and f"<|{language}|>" not in model.generation_config.lang_to_id:
                raise InputError(f"{name} has no language {language}. Give a code such as en.")
            self._task = {"task": "transcribe", "language": language}

    def transcribe(self, source: Source) -> tuple[Event, ...]:
        pieces = sound(source, _PIECE_SECONDS)
        return tuple(line for start, samples in pieces for line in self._lines(start, samples))

    def _lines(self, offset: float, samples: np.ndarray) -> Iterator[Event]:
        if np.abs(samples).max(initial=0) < _SILENT:
            return
        length = len(samples) / SAMPLE_RATE
        inputs = self._processor(
            samples,
            sampling_rate=SAMPLE_RATE,
            truncation=False,
            padding="longest" if length > _WINDOW_SECONDS else "max_length",
            return_attention_mask=True,
            return_tensors="pt",
        ).to(self._model.device)
        with torch.inference_mode():
            # No sampling at higher temperatures: a video must always give the same words.
            result = self._model.generate(
                **inputs,
                **self._task,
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
                yield Event(offset + start, offset + end, text)
            before = text
