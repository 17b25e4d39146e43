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
    """Where each level of the pyramid lies in a table that has a row of zeros around each."""

    sizes: Tensor
    spaced: Tensor
    """(S,): each position's row."""
    first_rows: Tensor
    """(L·P, 2): the rows of positions 0 and 1 of each sample's level."""
    zeros_before: Tensor
    zeros_after: Tensor

    def __init__(self, sizes: Sequence[int], points: int) -> None:
        super().__init__()
        self.points, self.rows = points, sum(sizes) + len(sizes) + 1
        counts = torch.tensor(sizes)
        level_of = torch.arange(len(sizes)).repeat_interleave(counts)
        zeros_after = (counts + 1).cumsum(0).repeat_interleave(points)[:, None]
        first = zeros_after - counts.repeat_interleave(points)[:, None]
        buffers = {
            "sizes": counts[:, None],
            "spaced": torch.arange(sum(sizes)) + level_of + 1,
            "first_rows": torch.cat([first, first + 1], dim=1),
            "zeros_before": first - 1,
            "zeros_after": zeros_after,
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def table(self, values: Tensor) -> Tensor:
        """Values (B, S, C) with the rows of zeros among them."""
        zeros = values.new_zeros(values.shape[0], self.rows, values.shape[2])
        return zeros.index_copy(1, self.spaced, values)

    def places(self, reference: Tensor, offsets: Tensor) -> Tensor:
        """Offsets (..., L, P) around a centre (..., 1), or a centre and length (..., 2)."""
        return reference[..., 0, None, None] + offsets * self.step(reference)

    def step(self, reference: Tensor) -> Tensor:
        """How far an offset of 1 moves at each level: (..., L, 1)."""
        if reference.shape[-1] == 1:
            return (1 / self.sizes).expand(*reference.shape[:-1], -1, -1)
        step = reference[..., 1, None, None] / (2 * self.points)
        return step.expand(*reference.shape[:-1], *self.sizes.shape)

    def positions(self, places: Tensor) -> Tensor:
        """Places (..., L, P) as fractional positions (..., L·P) within their levels."""
        # A short last axis is slow, so levels and points share one.
        return (places.float() * self.sizes - 0.5).flatten(-2)

    def neighbours(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """For `positions` (..., L·P), their two rows of the table and shares (..., L·P, 2)."""
        left = positions.detach().floor()
        # Clamping the integers also keeps a diverged run's places within the table.
        rows = (left.long()[..., None] + self.first_rows).clamp(self.zeros_before, self.zeros_after)
        right_share = positions - left
        return rows, torch.stack([1 - right_share, right_share], dim=-1)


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
