"""Deformable sampling in one dimension, in plain PyTorch.

A place is a share of the video's duration. Position i of a level with n positions lies at
(i + 0.5) / n. A sample blends its two neighbours, and the level is zero beyond its ends.

Shapes: B videos, Q queries, H heads, L levels, P points, S positions of all levels, C channels.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Levels(nn.Module):
    """Where each level of the pyramid lies among the S positions."""

    sizes: Tensor
    starts: Tensor
    spaced: Tensor
    """(S,): each position's row, if a row is left free before each level and after the last."""

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        column = torch.tensor(sizes)[:, None]
        self.register_buffer("sizes", column, persistent=False)
        self.register_buffer("starts", column.cumsum(0) - column, persistent=False)
        level_of = torch.arange(len(sizes)).repeat_interleave(column[:, 0])
        self.register_buffer("spaced", torch.arange(sum(sizes)) + level_of + 1, persistent=False)

    def places(self, reference: Tensor, offsets: Tensor) -> Tensor:
        """Offsets (..., L, P) around a centre (..., 1), or a centre and length (..., 2)."""
        return reference[..., 0, None, None] + offsets * self.step(reference, offsets.shape[-1])

    def step(self, reference: Tensor, points: int) -> Tensor:
        """How far an offset of 1 moves at each level: (..., L, 1)."""
        if reference.shape[-1] == 1:
            return (1 / self.sizes).expand(*reference.shape[:-1], -1, -1)
        step = reference[..., 1, None, None] / (2 * points)
        return step.expand(*reference.shape[:-1], *self.sizes.shape)

    def neighbours(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """For places (..., L, P), their two positions and shares, each (..., L·P, 2)."""
        # A short last axis is slow, so levels and points share one, and no pair is broadcast.
        pairs = (*places.shape[-2:], 2)
        sizes, starts = (
            x[..., None].expand(pairs).flatten(0, 1) for x in (self.sizes, self.starts)
        )
        exact = places.float().flatten(-2) * sizes[:, 0] - 0.5
        left = exact.detach().floor()
        sides = torch.stack([left, left + 1], dim=-1)
        nearest = sides.nan_to_num().clamp_(min=0).minimum(sizes - 1)
        return (nearest + starts).long(), pair_shares(exact - left) * (nearest == sides)


def pair_shares(fractions: Tensor) -> Tensor:
    """The shares (..., 2) of the two neighbours, at fractions of the way from left to right."""
    return torch.stack([1 - fractions, fractions], dim=-1)


def attend(values: Tensor, positions: Tensor, weights: Tensor) -> Tensor:
    """Weighted sums (B, H, Q, C) of values (B, S, H, C) at positions (B, H, Q, any)."""
    videos, size, heads, _ = values.shape
    if torch.is_grad_enabled():
        # A gather has a slow gradient. With a few hundred positions it is faster to spread the
        # weights into a Q × S matrix, and multiply.
        matrix = weights.new_zeros(*weights.shape[:-1], size).scatter_add_(-1, positions, weights)
        return matrix.to(values.dtype) @ values.transpose(1, 2)
    rows = torch.arange(videos * size * heads, device=values.device).view(videos, size, heads)
    first_rows = rows[:, 0, :, None, None]
    return blend_rows(values.flatten(0, 2).float(), first_rows + positions * heads, weights)


def blend_rows(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """Weighted sums (..., C) of the rows (..., any) of a table (any, C)."""
    sums = F.embedding_bag(
        rows.flatten(0, -2), table, per_sample_weights=weights.flatten(0, -2), mode="sum"
    )
    return sums.unflatten(0, rows.shape[:-1])
