"""One trial, as Tune runs it."""

import json
from collections.abc import Generator
from pathlib import Path
from typing import Any

from ray import tune

from densecue.distributed.mailbox import Message, StageEnded, StageStarted
from densecue.distributed.stages import Workshop
from densecue.errors import DensecueError, InputError
from densecue.families import parse_recipe
from densecue.training.faults import trial_fault
from densecue.training.job import EpochReport

EPOCH = "epoch"
OBJECTIVE = "best_objective"
"""The best so far, not the latest: that is the score of the bundle which a trial keeps."""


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
            self._workshop.crew.dismiss()
            # Not raised: to Tune a failure means that this process was lost, and it starts another.
            self._tell_driver(trial_fault(error, self._folder))
            return {"done": True}

    def _tell_driver(self, message: Message | Exception) -> None:
        self._workshop.mailbox.put(str(self._folder), (self.config["key"], message))

    def _next_epoch(self) -> dict[str, Any]:
        if "problem" in self.config:
            raise InputError(self.config["problem"])
        stages = [parse_recipe(values, "trial") for values in json.loads(self.config["stages"])]
        if self._messages is None:
            self._messages = self._workshop.run(stages, self._folder / self.config["key"])
        in_earlier_stage = False
        for message in self._messages:
            self._tell_driver(message)
            if isinstance(message, StageStarted | StageEnded):
                in_earlier_stage = isinstance(message, StageStarted)
            elif isinstance(message, EpochReport) and not in_earlier_stage:
                is_last = message.epoch == stages[-1].train.last_epoch
                return {EPOCH: message.epoch, OBJECTIVE: message.best_objective, "done": is_last}
        raise DensecueError("the workers left before the last epoch")

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if self._messages is not None:
            self._messages.close()
            self._messages = None
        return True

    def cleanup(self) -> None:
        self.reset_config(self.config)
        self._workshop.crew.dismiss()
