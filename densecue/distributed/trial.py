"""One trial, as Tune runs it."""

from collections.abc import Generator
from pathlib import Path
from traceback import format_exc
from typing import Any

from ray import tune

from densecue.distributed.mailbox import Message, StageEnded, StageStarted
from densecue.distributed.stages import Workshop
from densecue.errors import DensecueError
from densecue.families import stages
from densecue.families.trials import SearchPlan
from densecue.training.job import EpochReport

OBJECTIVE = "best_objective"
"""The best so far, not the latest: that is the score of the bundle which a trial keeps."""


def trial_folder(search_folder: Path, number: int) -> Path:
    return search_folder / f"trial-{number:03}"


class Trial(tune.Trainable):
    """A step is an epoch.

    A class, not a function with `TuneReportCallback`: Tune stops a function by killing it, which
    can leave Ray Train's workers and placement group behind. `cleanup` ends them in good order.
    """

    def setup(self, config: dict[str, Any], **shared: Any) -> None:
        self._plan: SearchPlan = shared["plan"]
        self._workshop: Workshop = shared["workshop"]
        self._folder: Path = shared["folder"]
        self._messages: Generator[Message, None, None] | None = None

    def step(self) -> dict[str, Any]:
        try:
            return self._next_epoch()
        except Exception as error:
            # Tune tells its callbacks that a trial failed before it has stored why.
            ours = isinstance(error, DensecueError)
            self._tell_driver(error if ours else DensecueError(f"{error!r}\n{format_exc()}"))
            raise

    def _tell_driver(self, message: Message | Exception) -> None:
        self._workshop.mailbox.put(str(self._folder), (self.config["number"], message))

    def _next_epoch(self) -> dict[str, Any]:
        number, recipe = self.config["number"], self._plan.trial_recipe(self.config["sample"])
        if self._messages is None:
            self._messages = self._workshop.run(stages(recipe), trial_folder(self._folder, number))
        in_earlier_stage = False
        for message in self._messages:
            self._tell_driver(message)
            if isinstance(message, StageStarted | StageEnded):
                in_earlier_stage = isinstance(message, StageStarted)
            elif isinstance(message, EpochReport) and not in_earlier_stage:
                is_last = message.epoch == recipe.train.epochs
                return {
                    OBJECTIVE: message.best_objective,
                    "is_last_epoch": is_last,
                    "done": is_last,
                }
        raise DensecueError("the workers left before the last epoch")

    def cleanup(self) -> None:
        if self._messages is not None:
            self._messages.close()
            self._messages = None

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        return True
