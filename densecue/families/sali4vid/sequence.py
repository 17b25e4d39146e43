"""Events as one token sequence, and back: `start end words... start end words... EOS`."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby, takewhile

from densecue.families.sali4vid.vocabulary import EOS, Vocabulary, as_sentence
from densecue.schema import Event

# Without it, rounding can drop a time that lies exactly on a bin into the bin below.
_ROUNDING = 1e-9


def seconds_to_bin(seconds: float, duration: float, bins: int) -> int:
    within = min(max(seconds, 0.0), duration)
    return math.floor((bins - 1) * within / duration + _ROUNDING)


def bin_to_seconds(time_bin: int, duration: float, bins: int) -> float:
    return time_bin / (bins - 1) * duration


def events_to_tokens(
    events: Iterable[Event], duration: float, vocabulary: Vocabulary, are_speech: bool = False
) -> list[int]:
    """The events that have words, in order of time, without the EOS."""
    spell = str.strip if vocabulary.spelling == "written" and not are_speech else as_sentence
    tokens = []
    for event in sorted(events, key=lambda event: event.start):
        if words := vocabulary.encode(spell(event.sentence)):
            bins = (
                seconds_to_bin(t, duration, vocabulary.time_bins) for t in (event.start, event.end)
            )
            tokens += [*(vocabulary.first_time + time_bin for time_bin in bins), *words]
    return tokens


def tokens_to_events(
    tokens: Iterable[int], duration: float, vocabulary: Vocabulary, running: Sequence[float] = ()
) -> list[Event]:
    """The well-formed events before the first EOS, from any tokens at all.

    The last two of a run of time tokens open an event. A lone time token opens none. With the
    `running` log-probability at each token, an event's confidence is its tokens' geometric mean.
    """
    time_tokens = range(vocabulary.first_time, len(vocabulary))
    before_eos = list(takewhile(lambda token: token != EOS, tokens))
    opened: list[list[int]] = []
    for are_times, group in groupby(
        range(len(before_eos)), lambda at: before_eos[at] in time_tokens
    ):
        run = list(group)
        if are_times and len(run) >= 2:
            opened.append(run[-2:])
        elif not are_times and opened:
            opened[-1].extend(run)

    events = []
    for places in opened:
        start, end = (
            bin_to_seconds(before_eos[at] - vocabulary.first_time, duration, vocabulary.time_bins)
            for at in places[:2]
        )
        sentence = vocabulary.decode(before_eos[at] for at in places[2:])
        if end > start and sentence:
            events.append(Event(start, end, sentence, _mean_probability(running, places)))
    return events


def _mean_probability(running: Sequence[float], places: list[int]) -> float | None:
    if not running:
        return None
    before = running[places[0] - 1] if places[0] else 0.0
    return math.exp((running[places[-1]] - before) / (places[-1] - places[0] + 1))
