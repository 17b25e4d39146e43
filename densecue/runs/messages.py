"""What a running trial tells the driver."""

from dataclasses import dataclass

from densecue.config.recipe import Recipe
from densecue.training.job import EpochReport


@dataclass(frozen=True)
class Note:
    text: str
    is_progress: bool = False
    """Other notes are facts, which a search shows only once."""


@dataclass(frozen=True)
class StageStarted:
    """Until `StageEnded`, reports are those of an earlier recipe that `init_from` needs."""

    number: int
    key: str
    recipe: Recipe


@dataclass(frozen=True)
class StageEnded:
    pass


Message = Note | StageStarted | StageEnded | EpochReport
