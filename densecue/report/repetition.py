"""How much a set of captions repeats itself."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from densecue.schema import Event

_COMMONEST = 3


@dataclass(frozen=True)
class Repetition:
    events_per_video: float
    rate: float
    """The share of events whose caption an earlier event of the same video has."""
    distinct: int
    """Different captions, over all videos."""
    commonest: list[tuple[str, float]]
    """Captions, each with its share of all events."""


def repetition(videos: Sequence[Sequence[Event]]) -> Repetition:
    captions = [[_plain(event.sentence) for event in events] for events in videos]
    counts = Counter(caption for video in captions for caption in video)
    events = counts.total()
    repeats = events - sum(len(set(video)) for video in captions)
    return Repetition(
        events_per_video=events / len(videos),
        rate=repeats / max(events, 1),
        distinct=len(counts),
        commonest=[(text, count / events) for text, count in counts.most_common(_COMMONEST)],
    )


def _plain(sentence: str) -> str:
    """Without case, spacing or closing punctuation, which a model may write unlike its data."""
    return re.sub(r" ?[.!?]$", "", " ".join(sentence.casefold().split()))
