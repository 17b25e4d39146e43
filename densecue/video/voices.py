"""Find where someone speaks, with Silero's voice activity detector."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch

from densecue.video.speech import SAMPLE_RATE

# 60 dB below full scale.
_SILENT = 1e-3
# Each passage costs Whisper a whole window, and a shorter pause does not mislead it.
_LONGEST_PAUSE_SECONDS = 5
_MARGIN_MILLISECONDS = 200
# Whisper also hears this much around a passage, in case the detector missed a soft word.
_CONTEXT_SECONDS = 1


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
