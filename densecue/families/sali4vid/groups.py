"""Cut a batch into groups of videos that are padded and computed together."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from densecue.families.sali4vid.vocabulary import PAD

# These fill a CPU's matrix units. More would add only padding, and scores too large for its cache.
_CPU_TOKENS = 1024


def length_groups(lengths: Sequence[int], device: torch.device) -> list[list[int]]:
    """Rows of similar length. A GPU takes them all at once."""
    limit = _CPU_TOKENS if device.type == "cpu" else math.inf
    groups: list[list[int]] = []
    for row in sorted(range(len(lengths)), key=lengths.__getitem__):
        if not groups or (len(groups[-1]) + 1) * lengths[row] > limit:
            groups.append([])
        groups[-1].append(row)
    return groups


def padded(sequences: Sequence[list[int]], device: torch.device) -> Tensor:
    longest = max(map(len, sequences))
    return indices([row + [PAD] * (longest - len(row)) for row in sequences], device)


def indices(values: Sequence[int] | Sequence[list[int]], device: torch.device) -> Tensor:
    """On the device, without waiting for the work that it has queued."""
    return torch.tensor(values).to(device, non_blocking=True)
