"""What the training loop and the captioner know of a model, and its batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from densecue.errors import InputError, raise_problems
from densecue.families.consensus import Candidates
from densecue.schema import Event

Batch = dict[str, Tensor]
"""The preparer's arrays, padded and stacked.

With targets it also has `seed`, an integer for each video. Draw a video's random choices from it,
so that they do not depend on how a batch is split among workers.
"""

Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]
"""Gives a callable's compiled form, which is the plain one again outside training."""

_Examples = Sequence[Mapping[str, np.ndarray]]


@dataclass(frozen=True)
class LossTerm:
    """Adds `weight · sum / count` to the loss, with both summed over the whole batch first."""

    sum: Tensor
    count: float
    weight: float
    """Zero for a term that is only logged."""


class Network(nn.Module, ABC):
    OPTIONAL_PARTS: ClassVar[tuple[str, ...]] = ()
    """Modules that settings or data switch on. A start may lack them, or have them to spare."""

    @abstractmethod
    def forward(self, batch: Batch) -> dict[str, LossTerm]:
        """The same terms for every batch. `caption` is the loss of the true captions' words."""

    @abstractmethod
    def loss_counts(self, batch: Batch) -> dict[str, float]:
        """The count that `forward` will give each term, from the targets alone.

        The loop needs the counts of the whole batch before it differentiates any part of it.
        """

    @abstractmethod
    def predict(self, batch: Batch) -> list[list[Event]]:
        """Each video's events in seconds, from inputs alone."""

    def candidates(self, batch: Batch, samples: int) -> Sequence[Candidates]:
        """Each video's possible events, for consensus decoding. The same in any batch."""
        raise InputError("this family has no consensus decoding: set decoding.method=native")

    def reword(self, batch: Batch, found: list[list[Event]]) -> list[list[Event]]:
        """Give decoded events their final captions. Decoding is fitted without this step."""
        return found

    def after_step(self) -> None:
        """Called after each optimiser step."""

    def compile_step(self, compile: Compiler) -> None:
        """For `train.compile`: replace the parts of `forward` that are tensor operations alone.

        A GPU records a graph for each shape of their inputs, so pad those to a `bucket`.
        """

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        """The optimiser's groups, each with its peak rate."""
        return [{"params": list(self.parameters()), "lr": lr}]

    def diagnostics(self, batch: Batch) -> dict[str, LossTerm]:
        """Means that explain the model, for `evaluate --diagnostics`. The batch has targets."""
        return {}

    def pretrained_weights(self) -> set[str]:
        """The names of weights that never change, and that every new network loads by itself."""
        return set()

    def weights(self) -> dict[str, Tensor]:
        """The state to store, on the CPU, with each tied tensor under its first name only."""
        unstored = self.pretrained_weights()
        state = {k: v for k, v in self.state_dict(keep_vars=True).items() if k not in unstored}
        first_names = {id(tensor): name for name, tensor in reversed(state.items())}
        return {name: state[name].detach().cpu().contiguous() for name in first_names.values()}

    def load_weights(
        self, weights: Mapping[str, Tensor], source: str, may_lack: tuple[str, ...] = ()
    ) -> None:
        """Load strictly: only names that start with one of `may_lack` may be absent."""
        own = self.weights()
        problems = [
            f"{n} is missing" for n in own if n not in weights and not n.startswith(may_lack)
        ]
        for name, tensor in weights.items():
            if name not in own:
                problems.append(f"{name} is not part of the model")
            elif tensor.shape != own[name].shape:
                shapes = tuple(tensor.shape), tuple(own[name].shape)
                problems.append(f"{name} has shape {shapes[0]}, but the model needs {shapes[1]}")
        raise_problems(f"the weights in {source} do not fit these settings", problems)
        self.load_state_dict(weights, strict=False)

    def import_checkpoint(self, path: Path) -> None:
        """Begin training from a checkpoint that another project released."""
        raise InputError(f"init_from={path}: this family imports no outside checkpoints")


def bucket(size: int, smallest: int = 16) -> int:
    """The size to pad to: the next of 16, 24, 32, 48, 64, 96 and so on."""
    if size <= smallest:
        return smallest
    power = 1 << (size - 1).bit_length()
    return power * 3 // 4 if size <= power * 3 // 4 else power


def padded_to(values: Tensor, size: int, axis: int = 1) -> Tensor:
    """With zeros added at the end of an axis."""
    later_axes = (0, 0) * (values.ndim - axis - 1)
    return nn.functional.pad(values, (*later_axes, 0, size - values.shape[axis]))


def bucketed(batch: Batch, smallest: Mapping[str, Sequence[int]]) -> Batch:
    """Pad the named arrays to buckets. Each has the smallest for its axes after the videos'."""
    padded = dict(sorted(batch.items()))
    for name in smallest.keys() & batch.keys():
        for axis, size in enumerate(smallest[name], 1):
            padded[name] = padded_to(padded[name], bucket(batch[name].shape[axis], size), axis)
    return padded


def length_mask(lengths: Tensor, size: int) -> Tensor:
    """(B, size): which places of a padded axis lie within each of the lengths (B,)."""
    return torch.arange(size, device=lengths.device) < lengths[:, None]


def xavier_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def collate(examples: _Examples, device: torch.device) -> Batch:
    """Stack examples, padding each array with zeros to the largest size along every axis."""
    batch = {}
    for name, first in examples[0].items():
        arrays = [example[name] for example in examples]
        shape = [max(sizes) for sizes in zip(*(array.shape for array in arrays), strict=True)]
        stacked = np.zeros((len(arrays), *shape), first.dtype)
        for row, array in enumerate(arrays):
            corner: list[int | slice] = [row, *(slice(size) for size in array.shape)]
            stacked[tuple(corner)] = array
        batch[name] = stacked
    return to_device(batch, device)


class DeviceBatch(Batch):
    """A batch on a device that keeps its host's copy, which can be read without waiting."""

    host: Batch


def to_device(batch: Mapping[str, Tensor | np.ndarray], device: torch.device) -> DeviceBatch:
    """From pinned memory, so that the host goes on while a GPU copies."""
    moved = DeviceBatch()
    moved.host = {name: torch.as_tensor(values) for name, values in batch.items()}
    for name, tensor in moved.host.items():
        source = tensor.pin_memory() if device.type == "cuda" else tensor
        moved[name] = source.to(device, non_blocking=True)
    return moved


def on_host(batch: Batch) -> Batch:
    """Read counts, lengths and seeds from this. Reading them from a GPU stalls the step."""
    if isinstance(batch, DeviceBatch):
        return batch.host
    return {name: tensor.cpu() for name, tensor in batch.items()}


def prefetched(
    steps: Iterable[_Examples], accumulation: int, device: torch.device
) -> Iterator[list[Batch]]:
    """Each step's micro-batches. A thread collates, pins and copies the next step's meanwhile."""

    def micro_batches(examples: _Examples) -> list[Batch]:
        count = min(accumulation, len(examples))
        # A new thread starts on GPU 0, which may be another rank's.
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            return [collate(examples[first::count], device) for first in range(count)]

    with ThreadPoolExecutor(max_workers=1) as thread:
        current = None
        for examples in steps:
            following = thread.submit(micro_batches, examples)
            if current:
                yield current.result()
            current = following
        if current:
            yield current.result()
