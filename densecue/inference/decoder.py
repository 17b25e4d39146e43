"""From a network and a batch to events, by the decoding settings."""

from densecue.config.decoding import Decoding
from densecue.decoding.consensus import consensus
from densecue.decoding.prior import Prior
from densecue.families.network import Batch, Network
from densecue.schema import Event


def decode(
    network: Network, batch: Batch, settings: Decoding, prior: Prior | None
) -> list[list[Event]]:
    if settings.method == "native":
        found = network.predict(batch)
    else:
        candidates = network.candidates(batch, settings.samples)
        found = [consensus(video, settings, prior) for video in candidates]
    return [confident(events, settings) for events in found]


def confident(events: list[Event], settings: Decoding) -> list[Event]:
    # Written so that a NaN stays, for the loop to notice.
    return [event for event in events if not (event.confidence or 0) < settings.min_confidence]
