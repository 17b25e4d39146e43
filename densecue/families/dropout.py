"""Dropout that is cheap on a CPU, where torch's draws a whole double for every element."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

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
