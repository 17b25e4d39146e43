"""Choose decoding settings on held-out videos, without chasing their noise."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from densecue.config.decoding import Decoding

# Tried in this order, one setting at a time.
_CHOICES: dict[str, tuple[Any, ...]] = {
    "count_prior": (0.0, 0.5, 1.0),
    "span_prior": (0.0, 0.3, 0.7, 0.95),
    "precision_weight": (0.0, 1.0),
    "count_scale": (0.85, 1.0, 1.2),
    "temperature": (0.5, 1.0, 2.0, 4.0, 10.0),
    "caption_prior": (0.0, 0.5, 0.8, 0.95),
    "captions": ("consensus", "likeliest"),
    "repeat_penalty": (0.0, 0.5),
}
# Each choice decodes the videos again, and a gain that this many cannot show is very small.
_MOST_VIDEOS = 400

Judge = Callable[[Decoding], np.ndarray]
"""Each held-out video's objective under some settings, by a `Scorer` made `for_fitting`."""


def videos_to_judge(held_out: Sequence[str]) -> set[str]:
    """All of a small split, or an even sample of a large one."""
    return {held_out[n * len(held_out) // _MOST_VIDEOS] for n in range(_MOST_VIDEOS)}


def fit_decoding(start: Decoding, judge: Judge) -> Decoding:
    """A change is kept if its mean gain over the videos exceeds the gain's standard error.

    The result then meets the family's own search, and the higher mean wins.
    """
    # Whichever method wins, a reader is spared repeats unless the recipe asks for them.
    start = start.model_copy(update={"fit": False, "drop_repeats": start.drop_repeats is not False})
    best = start.model_copy(update={"method": "consensus"})
    values = judge(best)
    for name, choices in _CHOICES.items():
        before, baseline, lead = best, values, 0.0
        for choice in choices:
            if choice == getattr(before, name):
                continue
            tried = before.model_copy(update={name: choice})
            found = judge(tried)
            if (gain := _sure_gain(found - baseline)) > lead:
                best, values, lead = tried, found, gain
    native = start.model_copy(update={"method": "native"})
    return native if judge(native).mean() > values.mean() else best


def _sure_gain(gains: np.ndarray) -> float:
    if len(gains) < 2:
        return 0.0
    return float(gains.mean() - gains.std(ddof=1) / np.sqrt(len(gains)))
