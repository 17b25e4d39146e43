"""Collective operations that also work in a single process."""

from typing import TypeVar

import torch.distributed as dist
from torch import Tensor

_Value = TypeVar("_Value")


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def summed(values: Tensor) -> Tensor:
    if count() > 1:
        dist.all_reduce(values)
    return values


def gathered(value: _Value) -> list[_Value]:
    """Every rank's value, on every rank."""
    values = [value] * count()
    if count() > 1:
        dist.all_gather_object(values, value)
    return values


def from_rank_zero(value: _Value) -> _Value:
    values = [value]
    if count() > 1:
        dist.broadcast_object_list(values)
    return values[0]
