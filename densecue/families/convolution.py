"""Dilated convolutions over a video's frames.

Shapes: B videos, T frames (padded), D width.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from densecue.families.dropout import Dropout

POSITION_WAVES = 6
_LONGEST_DILATION = 64


def position_waves(shares: Tensor) -> Tensor:
    """Slow waves over the video (..., POSITION_WAVES), too coarse to memorise a frame by."""
    periods = torch.arange(1, POSITION_WAVES + 1, device=shares.device)
    return (shares[..., None] * periods * math.pi).cos()


class DilatedBlock(nn.Module):
    """A residual convolution of width 3, whose reach doubles with each `layer`."""

    def __init__(self, width: int, layer: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(width), Dropout(dropout)
        self.convolution = nn.Linear(3 * width, width)
        self._reach = min(2**layer, _LONGEST_DILATION)

    def forward(self, states_BTD: Tensor, visible_BT1: Tensor | float = 1.0) -> Tensor:
        # Padding must read as the zeros beyond a video's end, or batches would change results.
        own, reach = self.norm(states_BTD) * visible_BT1, self._reach
        padded = F.pad(own, (0, 0, reach, reach))
        joined = torch.cat([padded[:, : -2 * reach], own, padded[:, 2 * reach :]], dim=2)
        return states_BTD + self.dropout(F.gelu(self.convolution(joined)))
