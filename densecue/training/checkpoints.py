"""A run's checkpoints: one after each epoch, and one part-way through a long epoch."""

from dataclasses import asdict, dataclass
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from densecue import storage
from densecue.errors import HaltError
from densecue.files import atomic_file
from densecue.inference.bundle import Bundle
from densecue.training import ranks
from densecue.training.job import CHECKPOINT, PART_CHECKPOINT, EpochReport, bundle_folder
from densecue.training.step import Stepper

_FORMAT_VERSION = 1


def _write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    # torch's own writer does not say why a write failed, so it is given a Python file.
    with atomic_file(path) as scratch, scratch.open("wb") as stream:
        torch.save({"format_version": _FORMAT_VERSION, **state}, stream)
    storage.publish(path)


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        state = dict(torch.load(path, map_location="cpu", weights_only=True))
    except (RuntimeError, EOFError, OSError, UnpicklingError) as error:
        begins = "its last epoch" if path.name == PART_CHECKPOINT else "that run"
        raise HaltError(
            f"{path} is damaged ({str(error).partition('.')[0]}). "
            f"Delete it to train {begins} from its start."
        ) from None
    if state["format_version"] > _FORMAT_VERSION:
        raise HaltError(f"{path} is from a newer densecue. Upgrade densecue.")
    return state


def copied_to_host(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: copied_to_host(part) for name, part in state.items()}
    if isinstance(state, list):
        return [copied_to_host(part) for part in state]
    return state.to("cpu", copy=True) if isinstance(state, torch.Tensor) else state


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
        _write_checkpoint(self.folder / CHECKPOINT, self.state | {"history": history})
        if self.bundle and len(self.history) > 1:
            storage.remove(bundle_folder(self.folder, self.history[-2].best_epoch))


@dataclass(frozen=True)
class EpochParts:
    """Saves and restores the steps of an unfinished epoch. Every rank calls both methods."""

    folder: Path
    assets: Path
    stepper: Stepper
    device: torch.device

    def save(self, epoch: int, steps: int) -> None:
        on_gpu = [torch.cuda.get_rng_state(self.device)] if self.device.type == "cuda" else []
        state = {
            "place": [self.assets.name, epoch],
            "steps": steps,
            "losses": self.stepper.losses_so_far(),
            "random": ranks.gathered([torch.get_rng_state(), *on_gpu]),
        }
        if ranks.rank() == 0:
            _write_checkpoint(self.folder / PART_CHECKPOINT, self.stepper.state() | state)

    def restore(self, epoch: int) -> int:
        """The number of the epoch's steps that are done."""
        if not (path := self.folder / PART_CHECKPOINT).exists():
            return 0
        state = read_checkpoint(path)
        if state["place"] != [self.assets.name, epoch]:
            return 0
        self.stepper.restore(state, str(path))
        self.stepper.restore_losses(state["losses"])
        # A rank that is new since then keeps the epoch's own seed.
        if ranks.rank() < len(state["random"]):
            on_host, *on_gpu = state["random"][ranks.rank()]
            torch.set_rng_state(on_host)
            if on_gpu and self.device.type == "cuda":
                torch.cuda.set_rng_state(on_gpu[0], self.device)
        return int(state["steps"])
