"""Retrieved captions and concepts (Eq. 2 to 8), the feature pyramid and deformable attention.

A place is a share of the video's duration. Position i of a level with n positions lies at
(i + 0.5) / n. A sample blends its two neighbours, and the level is zero beyond its ends.

Shapes: B videos, T frames, W chunks, F feature width, C concepts or channels, K triplet samples,
Q queries, H heads, L levels, P points, S positions of all levels, D model width.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from densecue.families.layers import Dropout
from densecue.families.mccl.settings import NORM_GROUPS, Model
from densecue.families.network import xavier_linear

_DURATION_STEPS = 256
_SMALLEST_PROBABILITY = 1e-7


def attend_to_captions(frames: Tensor, retrieved: Tensor) -> Tensor:
    """Eq. 2: for each frame (B, T, F), a blend of the chunks' caption vectors (B, W, F)."""
    scores = frames @ retrieved.transpose(1, 2) / frames.shape[-1] ** 0.5
    return scores.softmax(dim=-1) @ retrieved


class ConceptDetector(nn.Module):
    def __init__(self, feature_width: int, priors: Sequence[float]) -> None:
        super().__init__()
        self.classifier = nn.Linear(feature_width, len(priors))
        self.importance = nn.Linear(feature_width, 1, bias=False)
        # Starting at the priors, with small embeddings, keeps concepts from swamping the frames.
        self.classifier.bias = nn.Parameter(torch.tensor(priors).logit())
        self.embeddings = nn.Parameter(0.02 * torch.randn(len(priors), feature_width))

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Eq. 3 and 4: the concepts' probabilities in each frame (B, T, C) and video (B, C)."""
        by_frame = self.classifier(frames).float().sigmoid()
        attention = self.importance(frames).float().softmax(dim=1)
        return by_frame, (attention * by_frame).sum(dim=1)


def mil_losses(probabilities: Tensor, labels: Tensor) -> Tensor:
    """Eq. 5 for each video (B,)."""
    of_truth = torch.where(labels, probabilities, 1 - probabilities)
    return -of_truth.clamp(min=_SMALLEST_PROBABILITY).log().sum(dim=-1)


def has_triplets(labels: Tensor) -> Tensor:
    """Whether each video has both a concept and a concept that it lacks."""
    return labels.any(dim=-1) & ~labels.all(dim=-1)


def sample_triplets(labels: Tensor, seeds: Tensor, samples: int) -> Tensor:
    """Y⁺ and Y⁻ (2, B, K, C), on the host: some of a video's concepts, and as many others."""
    chosen = np.zeros((2, len(labels), samples, labels.shape[1]), np.float32)
    for video, (label, seed) in enumerate(zip(labels.numpy(), seeds.tolist(), strict=True)):
        own, others = np.flatnonzero(label), np.flatnonzero(~label)
        if len(own) and len(others):
            rng = np.random.default_rng(seed)
            for sample, size in enumerate(rng.integers(1, len(own) + 1, samples)):
                for side, pool in enumerate((own, others)):
                    chosen[side, video, sample, rng.permutation(pool)[:size]] = 1
    return torch.from_numpy(chosen)


def triplet_losses(
    probabilities: Tensor, samples: Tensor, embeddings: Tensor, margin: float
) -> Tensor:
    """Eq. 8 for each video (B,). The video's own vector is the anchor on both sides."""
    anchor = (probabilities @ embeddings).float()[:, None]
    towards, away = F.cosine_similarity(anchor, (samples @ embeddings).float(), dim=-1).unbind()
    return (away - towards + margin).clamp(min=0).mean(dim=-1)


class Levels(nn.Module):
    """Where each level of the pyramid lies in a table that has a row of zeros around each."""

    def __init__(self, sizes: Sequence[int], points: int) -> None:
        super().__init__()
        self.points, self.rows = points, sum(sizes) + len(sizes) + 1
        counts = torch.tensor(sizes)
        level_of = torch.arange(len(sizes)).repeat_interleave(counts)
        after = (counts + 1).cumsum(0).repeat_interleave(points)[:, None]
        first = after - counts.repeat_interleave(points)[:, None]
        self.sizes = nn.Buffer(counts[:, None], persistent=False)
        # Each position's row (S,).
        self.spaced = nn.Buffer(torch.arange(sum(sizes)) + level_of + 1, persistent=False)
        # For each sample (L·P), the rows of its level's positions 0 and 1, and those of its zeros.
        self.first_rows = nn.Buffer(torch.cat([first, first + 1], dim=1), persistent=False)
        self.zeros_before = nn.Buffer(first - 1, persistent=False)
        self.zeros_after = nn.Buffer(after, persistent=False)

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


def _attend(values: Tensor, positions: Tensor, weights: Tensor) -> Tensor:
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


def sine_code(shares: Tensor, size: int) -> Tensor:
    """Shares of the duration, as angles from 0 to 2π at `size` / 2 frequencies: (..., size)."""
    frequencies = 10000 ** (-torch.arange(0, size, 2, device=shares.device) / size)
    angles = shares[..., None] * (2 * math.pi) * frequencies
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)


class Pyramid(nn.Module):
    def __init__(self, feature_width: int, frames: int, settings: Model) -> None:
        super().__init__()
        self._width = width = settings.width
        self.convolutions = nn.ModuleList()
        for level in range(settings.levels):
            source = feature_width if level < 2 else width
            shape = (3, 2, 1) if level else (1, 1, 0)
            convolution = nn.Conv1d(source, width, *shape)
            nn.init.xavier_uniform_(convolution.weight)
            assert convolution.bias is not None
            nn.init.zeros_(convolution.bias)
            self.convolutions.append(nn.Sequential(convolution, nn.GroupNorm(NORM_GROUPS, width)))
        self.duration = nn.Linear(_DURATION_STEPS, width // 2)
        self.level_codes = nn.Embedding(settings.levels, width)

        sizes = [math.ceil(frames / 2**level) for level in range(settings.levels)]
        self.levels = Levels(sizes, settings.points)
        centres = torch.cat([(torch.arange(size) + 0.5) / size for size in sizes])
        level_of = torch.arange(settings.levels).repeat_interleave(torch.tensor(sizes))
        self.centres = nn.Buffer(centres, persistent=False)
        self.level_of = nn.Buffer(level_of, persistent=False)

    def forward(self, frames: Tensor, duration: Tensor) -> tuple[Tensor, Tensor]:
        """From (B, T, F) and seconds (B,), the pyramid and its position codes, each (B, S, D)."""
        features = frames.transpose(1, 2)
        maps: list[Tensor] = []
        for level, convolution in enumerate(self.convolutions):
            maps.append(convolution(features if level < 2 else maps[-1]))
        # Each linear layer would otherwise make its own contiguous copy.
        pyramid = torch.cat(maps, dim=2).transpose(1, 2).contiguous()

        seconds = torch.arange(1, _DURATION_STEPS + 1, device=duration.device)
        thermometer = (seconds <= duration[:, None]).float()
        halves = torch.broadcast_tensors(
            sine_code(self.centres, self._width // 2), self.duration(thermometer).float()[:, None]
        )
        return pyramid, torch.cat(halves, dim=-1) + self.level_codes(self.level_of)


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
        distances = torch.arange(1, settings.points + 1)
        spread = head_directions(settings.heads)[:, None, None] * distances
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
        read = _attend(values, rows.flatten(-2), weights.flatten(-2))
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
