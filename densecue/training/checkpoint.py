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
    """To be written if this epoch is the best so far."""
    assets: Path

    def save(self) -> None:
        """The new bundle, then the checkpoint that names it, and only then the old bundle's end."""
        if self.bundle:
            storage.remove(self.bundle.folder)  # Left by an epoch that was cut short.
            self.bundle.save(self.state["network"], self.assets)
            storage.publish(self.bundle.folder)
        history = [asdict(report) for report in self.history]
        # Through a Python file: torch's own writer does not say why a write failed.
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
            f"{storage.address(path)} is damaged ({str(error).partition('.')[0]}). "
            "Delete it to train that run from its start."
        ) from None
    if state["format_version"] > _FORMAT_VERSION:
        raise HaltError(f"{storage.address(path)} is from a newer densecue. Upgrade densecue.")
    return state
