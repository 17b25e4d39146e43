"""Settings whose value is `auto` follow from the training split, by each family's rules."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from densecue.config.settings import flatten

if TYPE_CHECKING:
    from densecue.data.profile import Profile

AUTO = "auto"
NumberT = TypeVar("NumberT", int, float)


def auto_settings(values: Mapping[str, Any]) -> list[str]:
    # A precision's `auto` is about the device, and a card's is its own affair.
    return [
        name
        for name, value in flatten(values).items()
        if value == AUTO and not name.endswith(".precision") and not name.startswith("dataset.")
    ]


class Sizes:
    """Collects a family's rules. A rule that builds on another gets the user's value, if any."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._given = flatten(values)
        self.chosen: dict[str, int | float] = {}

    def set(self, name: str, rule: NumberT) -> NumberT:
        given = self._given.get(name)
        if given == AUTO:
            self.chosen[name] = rule
        is_usable = isinstance(given, int | float) and 0 < given < math.inf
        return given if is_usable else rule  # type: ignore[return-value]

    def epochs(self, profile: Profile, steps: tuple[int, int], fewest: int, most: int) -> None:
        """As many as make `steps`: the first if no caption recurs, up to the second if all do.

        Captions that occur once are soon learned by heart. Set the batch size first.
        """
        wanted = steps[0] + (steps[1] - steps[0]) * profile.recurring_share
        batch_size = self.chosen.get("train.batch_size") or self.set("train.batch_size", 8)
        batches = math.ceil(profile.videos / batch_size)
        self.set("train.epochs", within(wanted / batches, fewest, most))

    def priors(self, profile: Profile, caption_prior: float) -> None:
        """Where the fit of the decoding starts. A small tuning split seldom moves it far."""
        # Short events lie anywhere, so their usual places say nothing.
        are_long = profile.event_share.median > 0.15
        self.set("decoding.span_prior", 0.3 if are_long else 0.0)
        self.set("decoding.precision_weight", 0.5 if are_long else 0.0)
        self.set("decoding.caption_prior", caption_prior if profile.recurring_share < 0.5 else 0.0)


def is_small(profile: Profile) -> bool:
    """Whether a wide network would only learn it by heart."""
    return profile.events < 5000


def frames_for_events(profile: Profile) -> int:
    """Enough for a short event to have a frame and a half, but no more than the features have."""
    wanted = 1.5 / profile.event_share.p10
    return within(
        min(wanted, profile.feature_rows.p90) if profile.has_features else wanted, 32, 256, 8
    )


def within(value: float, low: int, high: int, step: int = 1) -> int:
    """Rounded up to a multiple of `step`, and kept from `low` to `high`."""
    return min(max(math.ceil(value / step - 1e-9) * step, low), high)
