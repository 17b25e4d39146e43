"""The deformable transformer's layers.

Shapes: B videos, Q queries, S positions of all levels, D width, H heads, L levels, P points.
"""

import math

import torch
from torch import Tensor, nn

from densecue.families.dropout import Dropout
from densecue.families.mccl.sampling import Levels, attend
from densecue.families.mccl.settings import Model
from densecue.families.network import xavier_linear


def head_directions(heads: int) -> Tensor:
    """Where each head first looks. For 8 heads: 1, 1, 0, −1, −1, −1, 0, 1."""
    angles = torch.arange(heads) * (2 * math.pi / heads)
    return angles.cos() / torch.maximum(angles.cos().abs(), angles.sin().abs())


class DeformableAttention(nn.Module):
    def __init__(self, settings: Model) -> None:
        super().__init__()
        self._shape = (settings.heads, settings.levels, settings.points)
        self.values = xavier_linear(settings.width, settings.width)
        self.output = xavier_linear(settings.width, settings.width)
        self.offsets = nn.Linear(settings.width, math.prod(self._shape))
        self.scores = nn.Linear(settings.width, math.prod(self._shape))
        for parameter in (self.offsets.weight, self.scores.weight, self.scores.bias):
            nn.init.zeros_(parameter)
        spread = head_directions(settings.heads)[:, None, None] * torch.arange(
            1, settings.points + 1
        )
        self.offsets.bias = nn.Parameter(spread.expand(self._shape).flatten().clone())

    def forward(self, queries: Tensor, reference: Tensor, memory: Tensor, levels: Levels) -> Tensor:
        """Queries (B, Q, D) read memory (B, S, D) around their reference (B, Q, 1 or 2)."""
        heads = self._shape[0]
        offsets = self.offsets(queries).float().unflatten(-1, self._shape).transpose(1, 2)
        scores = self.scores(queries).float().unflatten(-1, (heads, -1)).transpose(1, 2)
        positions = levels.positions(levels.places(reference[:, None], offsets))
        rows, shares = levels.neighbours(positions)
        weights = scores.softmax(-1)[..., None] * shares
        values = levels.table(self.values(memory)).unflatten(-1, (heads, -1))
        read = attend(values, rows.flatten(-2), weights.flatten(-2))
        return self.output(read.transpose(1, 2).flatten(-2))


class _AddAndNorm(nn.Module):
    def __init__(self, settings: Model) -> None:
        super().__init__()
        self.dropout, self.norm = Dropout(settings.dropout), nn.LayerNorm(settings.width)

    def forward(self, state: Tensor, change: Tensor) -> Tensor:
        return self.norm(state + self.dropout(change))


class DeformableLayer(nn.Module):
    """An encoder layer when `memory` is the state itself, and a decoder layer's second half."""

    def __init__(self, settings: Model) -> None:
        super().__init__()
        self.attention = DeformableAttention(settings)
        self.after_attention = _AddAndNorm(settings)
        self.feedforward = nn.Sequential(
            xavier_linear(settings.width, settings.feedforward),
            nn.ReLU(),
            Dropout(settings.dropout),
            xavier_linear(settings.feedforward, settings.width),
        )
        self.after_feedforward = _AddAndNorm(settings)

    def forward(
        self, state: Tensor, position: Tensor, reference: Tensor, memory: Tensor, levels: Levels
    ) -> Tensor:
        read = self.attention(state + position, reference, memory, levels)
        state = self.after_attention(state, read)
        return self.after_feedforward(state, self.feedforward(state))


class QueryAttention(nn.Module):
    """A decoder layer's first half, in which a video's queries attend to each other."""

    def __init__(self, settings: Model) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(
            settings.width, settings.heads, settings.dropout, batch_first=True
        )
        nn.init.xavier_uniform_(self.attention.out_proj.weight)
        self.after_attention = _AddAndNorm(settings)

    def forward(self, state: Tensor, position: Tensor, padding: Tensor | None) -> Tensor:
        placed = state + position
        read, _ = self.attention(placed, placed, state, padding, need_weights=False)
        return self.after_attention(state, read)
