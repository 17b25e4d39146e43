"""One trial, as Tune runs it."""

import json
from collections.abc import Generator
from pathlib import Path
from traceback import format_exc
from typing import Any

from ray import tune

from densecue.config.recipe import Recipe
from densecue.distributed.mailbox import Message, StageEnded, StageStarted
from densecue.distributed.stages import Workshop
from densecue.errors import DensecueError, InputError
from densecue.families import parse_recipe
from densecue.training.job import EpochReport

OBJECTIVE = "best_objective"
"""The best so far, not the latest: that is the score of the bundle which a trial keeps."""


def trial_folder(search_folder: Path, number: int) -> Path:
    return search_folder / f"trial-{number:03}"


def trial_stages(config: dict[str, Any]) -> list[Recipe]:
    return [parse_recipe(values, "trial") for values in json.loads(config["stages"])]


class Trial(tune.Trainable):
    """A step is an epoch.

    A class, not a function with `TuneReportCallback`: Tune stops a function by killing it, which
    can leave Ray Train's workers and placement group behind. `cleanup` ends them in good order.
    """

    def setup(self, config: dict[str, Any], **shared: Any) -> None:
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
        if "problem" in self.config:
            raise InputError(self.config["problem"])
        stages = trial_stages(self.config)
        if self._messages is None:
            folder = trial_folder(self._folder, self.config["number"])
            self._messages = self._workshop.run(stages, folder)
        in_earlier_stage = False
        for message in self._messages:
            self._tell_driver(message)
            if isinstance(message, StageStarted | StageEnded):
                in_earlier_stage = isinstance(message, StageStarted)
            elif isinstance(message, EpochReport) and not in_earlier_stage:
                is_last = message.epoch == stages[-1].train.epochs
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
