"""The records that every layer shares. All times are in seconds."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from pathlib import Path

    import numpy as np

ScoringProtocol = Literal["activitynet", "vid2seq"]
ScoringTokenizer = Literal["auto", "nltk", "stanford", "unicode"]

METRICS = (
    "bleu1",
    "bleu2",
    "bleu3",
    "bleu4",
    "meteor",
    "rouge_l",
    "cider",
    "soda_c",
    "precision",
    "recall",
    "f1",
)
"""Those of the protocols."""
JAVA_METRICS = ("meteor", "soda_c")
MATCHED_METRICS = ("corpus_cider", "matched_f1")
"""Ours, which match events one to one, and are the same under both protocols."""
ALL_METRICS = (*METRICS, *MATCHED_METRICS)


@dataclass(frozen=True, slots=True)
class Event:
    """A span of a video and the sentence that describes it, or that is spoken in it."""

    start: float
    end: float
    sentence: str
    confidence: float | None = field(default=None, compare=False)
    """From 0 to 1, in a model's events. With fitted decoding, the chance that it is right."""


def event_to_json(event: Event) -> dict[str, Any]:
    content = {"timestamp": [float(event.start), float(event.end)], "sentence": event.sentence}
    return content if event.confidence is None else {**content, "confidence": event.confidence}


@dataclass(frozen=True, slots=True)
class Annotation:
    """What an annotation file says of one video, unaltered."""

    duration: float | None
    events: tuple[Event, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Video:
    """What a model may see of a video. It holds no caption, so prediction cannot use one."""

    id: str
    duration: float
    features: np.ndarray
    """Shape (frames, width), evenly spaced over the duration."""
    speech: tuple[Event, ...] = ()
    segments: tuple[tuple[float, float], ...] | None = None
    """Spans to describe. Given only to models that caption known segments."""
    source: Path | bytes | None = None
    """The video's file or its content, if at hand, for a model that looks at frames."""
    offset: float = 0.0
    """Where in `source` it starts, if it is a window of a longer video."""


def valid_text(text: str) -> str:
    """Half an emoji, which JSON can hold but UTF-8 cannot, becomes the replacement character."""
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)
