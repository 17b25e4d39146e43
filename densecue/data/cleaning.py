"""Turn published events into training targets. References for scoring never pass through here."""

from collections import Counter
from collections.abc import Sequence

from densecue.schema import Event


def training_events(
    events: Sequence[Event], duration: float, tally: Counter[str] | None = None
) -> tuple[Event, ...]:
    """Usable events, within the video and in order of time. `tally` counts every change."""
    tally = Counter() if tally is None else tally
    kept = []
    for event in events:
        start, end = max(event.start, 0.0), min(event.end, duration)
        sentence = " ".join(event.sentence.split())
        if event.end <= event.start:
            tally["events dropped: empty or reversed span"] += 1
        elif end <= start:
            tally["events dropped: outside the video"] += 1
        elif not sentence:
            tally["events dropped: no caption"] += 1
        else:
            if (start, end) != (event.start, event.end):
                tally["events clipped to the video"] += 1
            kept.append(Event(start, end, sentence))
    return tuple(sorted(kept, key=lambda event: (event.start, event.end)))
