"""How much a set of captions repeats itself."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from densecue.schema import Event
from densecue.words import split_words

_COMMONEST = 3


@dataclass(frozen=True)
class Repetition:
    events_per_video: float
    rate: float
    """The share of events whose caption an earlier event of the same video has."""
    distinct: int
    """Different captions, over all videos."""
    commonest: list[tuple[str, float]]
    """Captions as first written, each with its share of all events."""


def repetition(videos: Sequence[Sequence[Event]]) -> Repetition:
    captions = [[_plain(event.sentence) for event in events] for events in videos]
    counts = Counter(caption for video in captions for caption in video)
    written = {_plain(e.sentence): e.sentence for events in videos[::-1] for e in events[::-1]}
    events = counts.total()
    repeats = events - sum(len(set(video)) for video in captions)
    return Repetition(
        events_per_video=events / len(videos),
        rate=repeats / max(events, 1),
        distinct=len(counts),
        commonest=[(written[key], n / events) for key, n in counts.most_common(_COMMONEST)],
    )


def _plain(sentence: str) -> tuple[str, ...]:
    """Without case, spacing or punctuation: to a reader, such variants are repeats."""
    return tuple(split_words(sentence))
