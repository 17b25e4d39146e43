"""What a training split is like: the figures from which the `auto` settings follow."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from densecue.config.card import NO_FEATURES, TRAIN_SPLIT
from densecue.data.shards import Shards
from densecue.data.splits import training_events
from densecue.schema import Event
from densecue.words import segments, split_words

Labels = Mapping[str, tuple[float, Sequence[Event]]]
"""Each video's duration and events."""


@dataclass(frozen=True)
class Quantiles:
    p10: float
    median: float
    p90: float
    p99: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Quantiles":
        return cls(*np.percentile(values, [10, 50, 90, 99]).tolist())


@dataclass(frozen=True)
class Profile:
    videos: int
    events: int
    distinct_captions: int
    distinct_words: int
    overlapping_events: int
    """Those that start before the one before them ends."""
    videos_with_speech: int
    speech_languages: Sequence[str]
    caption_characters: Mapping[str, int]
    """The number of events in whose caption each occurs."""
    has_features: bool
    seconds: Quantiles
    feature_rows: Quantiles
    events_per_video: Quantiles
    event_seconds: Quantiles
    event_share: Quantiles
    """An event's length as a share of its video's."""
    words_per_caption: Quantiles
    """Punctuation counts, and so does each character of a script without spaces."""
    caption_bytes_per_video: Quantiles
    speech_words_per_video: Quantiles

    @classmethod
    def of(cls, shards: Shards) -> "Profile":
        labels = training_labels(shards).values()
        events = [(event, duration) for duration, own in labels for event in own]
        captions = Counter(event.sentence for event, _ in events)
        characters = Counter(c for event, _ in events for c in sorted(set(event.sentence)))
        rows, speech = [], []
        for row in shards.rows(TRAIN_SPLIT, ["frames", "speech"]):
            rows.append(row["frames"])
            speech.append(sum(len(split_words(line["sentence"])) for line in row["speech"]))
        return cls(
            videos=len(labels),
            events=len(events),
            distinct_captions=len(captions),
            distinct_words=len({word for text in captions for word in split_words(text)}),
            overlapping_events=sum(b.start < a.end for _, own in labels for a, b in pairwise(own)),
            videos_with_speech=sum(map(bool, speech)),
            speech_languages=shards.feature_recipe.get("speech_languages", ()),
            caption_characters=dict(characters),
            has_features=shards.feature_recipe["encoder"] != NO_FEATURES,
            seconds=Quantiles.of([duration for duration, _ in labels]),
            feature_rows=Quantiles.of(rows),
            events_per_video=Quantiles.of([len(own) for _, own in labels]),
            event_seconds=Quantiles.of([e.end - e.start for e, _ in events]),
            event_share=Quantiles.of([(e.end - e.start) / duration for e, duration in events]),
            words_per_caption=Quantiles.of([len(pieces(e.sentence)) for e, _ in events]),
            caption_bytes_per_video=Quantiles.of(
                [sum(len(e.sentence.encode()) for e in own) for _, own in labels]
            ),
            speech_words_per_video=Quantiles.of(speech),
        )

    @property
    def recurring_share(self) -> float:
        """The share of the events whose caption an earlier one has."""
        return 1 - self.distinct_captions / self.events

    def describe(self) -> str:
        lines = [
            f"Profile of {TRAIN_SPLIT}: {self.distinct_captions} distinct captions with "
            f"{self.distinct_words} distinct words; {self.overlapping_events} events overlap the "
            f"one before; {self.videos_with_speech} videos have speech",
            f"  {'':<24}" + "".join(f"{name:>9}" for name in ("10%", "median", "90%", "99%")),
        ]
        for name, value in vars(self).items():
            if isinstance(value, Quantiles) and value.p99:
                cells = (f"{x:.0f}" if x >= 10 else f"{x:.2g}" for x in vars(value).values())
                lines.append(f"  {name.replace('_', ' '):<24}" + "".join(f"{c:>9}" for c in cells))
        return "\n".join(lines)


class NewSentences:
    """Gives the share of predicted events whose words are those of no training caption."""

    def __init__(self, training: Labels) -> None:
        captions = {event.sentence for _, events in training.values() for event in events}
        self._known = {tuple(split_words(caption)) for caption in captions}

    def __call__(self, predictions: Mapping[str, Sequence[Event]]) -> float:
        found = [self.is_new(e.sentence) for events in predictions.values() for e in events]
        return sum(found) / max(len(found), 1)

    def is_new(self, sentence: str) -> bool:
        return tuple(split_words(sentence)) not in self._known


def pieces(text: str) -> list[str]:
    """What a model writes one at a time: the segments, each with the space before it.

    The first has a space too, so that a word is the same piece anywhere in a sentence.
    """
    found, space = [], " "
    for segment in segments(text):
        if segment.isspace():
            space += segment
        else:
            found.append(space + segment)
            space = ""
    return found


def too_few_frames(shards: Shards) -> str | None:
    """The problem and its remedy, if most training events are too short for the features."""
    if shards.feature_recipe["encoder"] == NO_FEATURES:
        return None
    frames = {row["id"]: row["frames"] for row in shards.rows(TRAIN_SPLIT, ["id", "frames"])}
    events = [
        (event.end - event.start, frames[id_] / duration)
        for id_, (duration, own) in training_labels(shards).items()
        for event in own
    ]
    seconds, rates = np.array(events).T
    # A whole frame overlaps a shorter event too little to count as finding it.
    share = np.mean(seconds * rates < 0.5)
    if share <= 0.5:
        return None
    usual, rate = np.median(seconds), np.median(rates)
    return (
        f"{share:.0%} of the training events last less than half a frame, so no model can find "
        f"them: the median event lasts {usual:.2g} s, and the features' frame rate is {rate:.2g} a "
        f"second. Use features of {2 / usual:.2g} frames a second or more "
        "(dataset.features.fps, where densecue extracts them), or lengthen the events."
    )


def published_labels(shards: Shards, split: str) -> Labels:
    return {
        row["id"]: (row["duration"], [Event(**event) for event in row["events"]])
        for row in shards.rows(split, ["id", "duration", "events"])
    }


def training_labels(shards: Shards) -> Labels:
    return {
        id_: (duration, training_events(events, duration))
        for id_, (duration, events) in published_labels(shards, TRAIN_SPLIT).items()
    }
