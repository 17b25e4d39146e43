"""Learning curves."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Curve:
    run: str
    is_chosen: bool
    points: Sequence[tuple[int, float]]
    """Epochs and values."""


Charts = dict[str, list[Curve]]
"""By title."""
