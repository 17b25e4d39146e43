"""Tensor operations that the families share: dropout, convolutions, spans and fixed draws.

Shapes: B videos, T frames (padded), D width.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

POSITION_WAVES = 6
_LONGEST_DILATION = 64
# One stray word spoils a caption, and a few samples cannot outvote it.
WORD_TEMPERATURE = 0.5
# The values that a 16-bit draw of dropout can take.
_LEVELS = 2**16


def dropout(values: Tensor, rate: float) -> Tensor:
    """`F.dropout` in training. On a CPU the rate is rounded down to a multiple of 1 / 65,536."""
    if not rate:
        return values
    if rate == 1 or values.device.type != "cpu" or torch.compiler.is_compiling():
        return F.dropout(values, rate)
    dropped, size = int(rate * _LEVELS), values.numel()
    # One draw of 64 bits decides four elements.
    bits = torch.empty((size + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    draws = bits.view(torch.int16)[:size].view(values.shape)
    # From bytes, the cast is vectorised. The scale is applied apart, as bf16 would round it.
    kept = (draws >= dropped - _LEVELS // 2).view(torch.uint8).to(values.dtype)
    return (values * kept).mul_(_LEVELS / (_LEVELS - dropped))


class Dropout(nn.Dropout):
    def forward(self, values: Tensor) -> Tensor:
        return dropout(values, self.p if self.training else 0.0)


def drop_channels(frames: Tensor, rate: float) -> Tensor:
    """Drop whole channels of each video (B, T, F): its other frames would fill in a single one."""
    return frames * dropout(torch.ones_like(frames[:, :1]), rate) if rate else frames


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


def frame_overlaps(starts: Tensor, ends: Tensor, frames: int) -> Tensor:
    """(..., frames): the share of each frame that lies in each span."""
    index = torch.arange(frames, device=starts.device)
    return (ends[..., None].minimum(index + 1) - starts[..., None].maximum(index)).clamp(min=0)


def span_means(values: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
    """The means (B, N, D) of values (B, T, D) over spans (B, N). An empty span gives zeros."""
    shares = frame_overlaps(starts, ends, values.shape[1]).to(values.dtype)
    return F.normalize(shares, p=1, dim=2, eps=1e-6) @ values


def fixed_draws(samples: int, steps: int, device: torch.device) -> Tensor:
    """Numbers in (0, 1) of shape (steps, samples). Each step's are evenly spread, and shuffled."""
    generator = torch.Generator().manual_seed(0)
    order = torch.rand(steps, 2, samples, generator=generator)
    return ((order[:, 0].argsort(dim=1) + 0.01 + 0.98 * order[:, 1]) / samples).to(device)


def drawn_tokens(logits: Tensor, draws: Tensor) -> Tensor:
    """The token (...) on which each draw falls under the softmax of logits (..., tokens)."""
    running = logits.float().softmax(dim=-1).cumsum(dim=-1)
    below = running < draws[..., None] * running[..., -1:]
    return below.sum(dim=-1)
