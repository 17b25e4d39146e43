"""Events as one token sequence, and back: `start end words... start end words... EOS`."""

import math
from collections.abc import Iterable
from itertools import groupby, takewhile

from densecue.families.sali4vid.vocabulary import EOS, Vocabulary
from densecue.schema import Event

# Without it, rounding can drop a time that lies exactly on a bin into the bin below.
_ROUNDING = 1e-9


def seconds_to_bin(seconds: float, duration: float, bins: int) -> int:
    within = min(max(seconds, 0.0), duration)
    return math.floor((bins - 1) * within / duration + _ROUNDING)


def bin_to_seconds(time_bin: int, duration: float, bins: int) -> float:
    return time_bin / (bins - 1) * duration


def as_sentence(text: str) -> str:
    """Capitalised and ending in a full stop, as Vid2Seq writes captions and speech."""
    text = " ".join(text.split()).capitalize()
    return text if not text or text.endswith(".") else f"{text}."


def events_to_tokens(events: Iterable[Event], duration: float, vocabulary: Vocabulary) -> list[int]:
    """The events that have words, in order of time, without the EOS."""
    tokens = []
    for event in sorted(events, key=lambda event: event.start):
        if words := vocabulary.encode(as_sentence(event.sentence)):
            bins = (
                seconds_to_bin(t, duration, vocabulary.time_bins) for t in (event.start, event.end)
            )
            tokens += [*(vocabulary.first_time + time_bin for time_bin in bins), *words]
    return tokens


def tokens_to_events(tokens: Iterable[int], duration: float, vocabulary: Vocabulary) -> list[Event]:
    """The well-formed events before the first EOS, from any tokens at all.

    The last two of a run of time tokens open an event. A lone time token opens none.
    """
    time_tokens = range(vocabulary.first_time, len(vocabulary))
    opened: list[tuple[list[int], list[int]]] = []
    before_eos = takewhile(lambda token: token != EOS, tokens)
    for are_times, group in groupby(before_eos, lambda token: token in time_tokens):
        run = list(group)
        if are_times and len(run) >= 2:
            opened.append((run[-2:], []))
        elif not are_times and opened:
            opened[-1][1].extend(run)

    events = []
    for times, words in opened:
        start, end = (
            bin_to_seconds(token - vocabulary.first_time, duration, vocabulary.time_bins)
            for token in times
        )
        sentence = vocabulary.decode(words)
        if end > start and sentence:
            events.append(Event(start, end, sentence))
    return events
