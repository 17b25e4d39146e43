"""Cut a batch into groups of videos that are padded and computed together.

Shapes: B videos, S speech tokens, L target tokens, N scored positions.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from densecue.families.network import bucket, to_device
from densecue.families.sali4vid.vocabulary import EOS, PAD

IGNORED = -100
"""The label of a padding position."""

# These fill a CPU's matrix units. More would add only padding, and scores too large for its cache.
_CPU_TOKENS = 1024
# The encoder's position bias takes memory by the square of a transcript's length.
_GPU_TOKENS = 32_768
_SMALLEST_BUCKET = 64


class SequencePair(NamedTuple):
    """Tokens for the decoder to write about one video of the batch, given some speech."""

    row: int
    speech: list[int]
    target: list[int]


class Group(NamedTuple):
    """Some pairs as tensors on the device."""

    rows_B: Tensor
    speech_BS: Tensor
    speech_is_padded: bool
    previous_BL: Tensor
    positions_N: Tensor | None
    """Those of the B·L that are scored, or None for all."""
    labels_N: Tensor

    def scored(self, values_BL: Tensor) -> Tensor:
        values = values_BL.flatten(0, 1)
        return values if self.positions_N is None else values.index_select(0, self.positions_N)


def tight_groups(pairs: Sequence[SequencePair], device: torch.device) -> list[Group]:
    """With as little padding as can be, and none in the output layer, which is T5's widest."""
    groups = []
    for numbers in length_groups([len(pair.speech) for pair in pairs], device):
        rows, speech, targets = zip(*(pairs[number] for number in numbers), strict=True)
        width = max(map(len, targets))
        positions = [b * width + at for b, own in enumerate(targets) for at in range(len(own))]
        group = Group(
            indices(rows, device),
            padded(speech, device),
            len(set(map(len, speech))) > 1,
            padded([[PAD, *target[:-1]] for target in targets], device),
            indices(positions, device),
            indices([token for target in targets for token in target], device),
        )
        groups.append(group)
    return groups


def bucketed_group(pairs: Sequence[SequencePair], videos: int, device: torch.device) -> Group:
    """With one of a few shapes, and a row for each of the batch's `videos`."""
    fillers = [SequencePair(0, [EOS], [])] * (videos - len(pairs))
    rows, speech, targets = zip(*pairs, *fillers, strict=True)
    heard, written = (bucket(max(map(len, side)), _SMALLEST_BUCKET) for side in (speech, targets))
    return Group(
        indices(rows, device),
        padded(speech, device, heard),
        True,
        padded([[PAD, *target[:-1]] for target in targets], device, written),
        None,
        padded(targets, device, written, IGNORED).flatten(),
    )


def length_groups(lengths: Sequence[int], device: torch.device) -> list[list[int]]:
    """Rows of similar length. A GPU takes a usual batch all at once."""
    limit = _CPU_TOKENS if device.type == "cpu" else _GPU_TOKENS
    groups: list[list[int]] = []
    for row in sorted(range(len(lengths)), key=lengths.__getitem__):
        if not groups or (len(groups[-1]) + 1) * lengths[row] > limit:
            groups.append([])
        groups[-1].append(row)
    return groups


def padded(
    sequences: Sequence[list[int]], device: torch.device, length: int = 0, filler: int = PAD
) -> Tensor:
    """To `length`, or else to the longest."""
    length = length or max(map(len, sequences))
    return indices([row + [filler] * (length - len(row)) for row in sequences], device)


def indices(values: Sequence[int] | Sequence[list[int]], device: torch.device) -> Tensor:
    """On the device, without waiting for the work that it has queued."""
    return to_device({"values": torch.tensor(values)}, device)["values"]
