"""Captions that roll up the screen show each line in several cues. Keep it once."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from densecue.schema import Event

# YouTube holds a finished line alone for 10 ms before it rolls on.
_BLINK_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 0.25
_MOST_ROWS = 4


class Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]


def cue_events(cues: Sequence[Cue], is_known_to_roll: bool = False) -> tuple[Event, ...]:
    """An event for each cue with new text. Where nothing rolls, a line said twice stays twice."""
    repeats = [0, *(_repeated_lines(*pair) for pair in pairwise(cues))][: len(cues)]
    rolls = is_known_to_roll or _rolls(cues, repeats)
    return tuple(
        Event(cue.start, cue.end, " ".join(new))
        for cue, count in zip(cues, repeats, strict=True)
        if (new := cue.lines[count if rolls else 0 :])
    )


def _repeated_lines(before: Cue, cue: Cue) -> int:
    """How many of the cue's first lines the one before ended with."""
    counts = range(1, min(len(cue.lines), _MOST_ROWS) + 1)
    count = max((n for n in counts if cue.lines[:n] == before.lines[-n:]), default=0)
    is_said_again = count == len(cue.lines) and cue.start - before.end > _LONGEST_PAUSE_SECONDS
    return 0 if is_said_again and not _blinks(cue) else count


def _blinks(cue: Cue) -> bool:
    return cue.end - cue.start < _BLINK_SECONDS


def _rolls(cues: Sequence[Cue], repeats: Sequence[int]) -> bool:
    repeating = [(cue, count) for cue, count in zip(cues, repeats, strict=True) if count]
    signs = sum(_blinks(cue) or count < len(cue.lines) for cue, count in repeating)
    # One line that happens to open the next cue too is a refrain.
    is_enough = signs > 1 or any(_blinks(cue) for cue, _ in repeating)
    return is_enough and 3 * signs >= sum(bool(cue.lines) for cue in cues)
