"""What a running trial tells the driver."""

from dataclasses import dataclass, field

from densecue.config.recipe import Recipe
from densecue.training.job import EpochReport, Samples, StepReport


@dataclass(frozen=True)
class Note:
    text: str
    is_progress: bool = False
    """Other notes are facts, which a search shows only once."""


@dataclass(frozen=True)
class Activity:
    """How far a run is within a phase, and what it has seen since it last said so.

    Unlike an epoch's report, it decides nothing, and is not kept in the job's state.
    """

    done: int
    total: int
    unit: str
    steps: list[StepReport] = field(default_factory=list)
    samples: list[Samples] = field(default_factory=list)
    system: dict[str, float] = field(default_factory=dict)
    """Of rank 0's machine."""


@dataclass(frozen=True)
class StageStarted:
    """Until `StageEnded`, reports are those of an earlier recipe that `init_from` needs."""

    number: int
    key: str
    recipe: Recipe


@dataclass(frozen=True)
class StageEnded:
    pass


Message = Note | Activity | StageStarted | StageEnded | EpochReport
