"""The feature pyramid and its position codes.

Shapes: B videos, T frames, F feature width, S positions of all levels, D model width.
"""

import math

import torch
from torch import Tensor, nn

from densecue.families.mccl.sampling import Levels
from densecue.families.mccl.settings import NORM_GROUPS, Model

_DURATION_STEPS = 256


def sine_code(shares: Tensor, size: int) -> Tensor:
    """Shares of the duration, as angles from 0 to 2π at `size` / 2 frequencies: (..., size)."""
    frequencies = 10000 ** (-torch.arange(0, size, 2, device=shares.device) / size)
    angles = shares[..., None] * (2 * math.pi) * frequencies
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)


class Pyramid(nn.Module):
    centres: Tensor
    level_of: Tensor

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
        self.register_buffer("centres", centres, persistent=False)
        self.register_buffer("level_of", level_of, persistent=False)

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
