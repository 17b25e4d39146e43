"""From a network and a batch to events, by the decoding settings."""

from dataclasses import replace

from densecue.config.decoding import Decoding
from densecue.families.consensus import Prior, consensus
from densecue.families.network import Batch, Network
from densecue.inference.confidence import calibrated
from densecue.schema import Event
from densecue.words import split_words

# A repeat that keeps this much of its span beside the surer event is an event of its own.
_OWN_SHARE = 0.8


def decode(
    network: Network, batch: Batch, settings: Decoding, prior: Prior | None
) -> list[list[Event]]:
    if settings.method == "native":
        found = network.predict(batch)
    else:
        candidates = network.candidates(batch, settings.samples)
        found = [consensus(video, settings, prior) for video in candidates]
    found = network.reword(batch, found)
    return [finished(calibrated(events, settings), settings) for events in found]


def finished(events: list[Event], settings: Decoding) -> list[Event]:
    """A video's events without those that the settings drop, under either method."""
    # Written so that a NaN stays, for the loop to notice.
    sure = [event for event in events if not (event.confidence or 0) < settings.min_confidence]
    return _without_repeats(sure) if settings.drops_repeats else sure


def _without_repeats(events: list[Event]) -> list[Event]:
    """Where one sentence has overlapping spans, the less sure one is cut back or dropped."""
    by_words: dict[tuple[str, ...], list[Event]] = {}
    for event in sorted(events, key=lambda event: -(event.confidence or 0)):
        kept = by_words.setdefault(tuple(split_words(event.sentence)), [])
        start, end = event.start, event.end
        for surer in kept:
            if surer.start < end and start < surer.end:
                is_before = surer.start - start > end - surer.end
                start, end = (start, surer.start) if is_before else (surer.end, end)
        if not end - start < _OWN_SHARE * (event.end - event.start):
            kept.append(replace(event, start=start, end=end))
    remaining = (event for kept in by_words.values() for event in kept)
    return sorted(remaining, key=lambda event: (event.start, event.end))
