"""A run's state after an epoch, and its files."""

from dataclasses import asdict, dataclass
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from densecue import storage
from densecue.errors import HaltError
from densecue.files import atomic_file
from densecue.inference.bundle import Bundle
from densecue.training.job import CHECKPOINT, EpochReport, bundle_folder

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Snapshot:
    """It shares no memory with the network, so training may go on while it is saved."""

    folder: Path
    state: dict[str, Any]
    history: list[EpochReport]
    bundle: Bundle | None
    """None unless this epoch is the one to keep so far."""
    assets: Path

    def save(self) -> None:
        """Write the bundle before the checkpoint that names it, and delete the old bundle last.

        A kill at any moment then leaves a whole pair.
        """
        if self.bundle:
            # An epoch that was cut short may have left this folder.
            storage.remove(self.bundle.folder)
            self.bundle.save(self.state["network"], self.assets)
            storage.publish(self.bundle.folder)
        history = [asdict(report) for report in self.history]
        # torch's own writer does not say why a write failed, so it is given a Python file.
        with atomic_file(self.folder / CHECKPOINT) as scratch, scratch.open("wb") as stream:
            torch.save(
                {"format_version": _FORMAT_VERSION, **self.state, "history": history}, stream
            )
        storage.publish(self.folder / CHECKPOINT)
        if self.bundle and len(self.history) > 1:
            storage.remove(bundle_folder(self.folder, self.history[-2].best_epoch))


def copied_to_host(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: copied_to_host(part) for name, part in state.items()}
    if isinstance(state, list):
        return [copied_to_host(part) for part in state]
    return state.to("cpu", copy=True) if isinstance(state, torch.Tensor) else state


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        state = dict(torch.load(path, map_location="cpu", weights_only=True))
    except (RuntimeError, EOFError, OSError, UnpicklingError) as error:
        raise HaltError(
            f"{path} is damaged ({str(error).partition('.')[0]}). "
            "Delete it to train that run from its start."
        ) from None
    if state["format_version"] > _FORMAT_VERSION:
        raise HaltError(f"{path} is from a newer densecue. Upgrade densecue.")
    return state
