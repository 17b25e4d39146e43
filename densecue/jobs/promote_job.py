"""Make a registered model the champion."""

from dataclasses import dataclass
from os import PathLike

from densecue import storage
from densecue.tracking.location import Location


@dataclass(frozen=True)
class Promotion:
    name: str
    version: int
    previous: int | None
    """The version that had the alias."""


def promote(uri: str, output: str | PathLike[str]) -> Promotion:
    """No new model takes the alias from it. Only the next promote does."""
    from densecue.tracking import registry

    model, previous = registry.promote(uri, Location.of(storage.output_path(output)))
    return Promotion(model.name, model.version, previous)
