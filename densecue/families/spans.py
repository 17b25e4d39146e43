"""Spans over a video's frames, as tensors. Frame i lasts from i to i + 1."""

import torch
import torch.nn.functional as F
from torch import Tensor


def frame_overlaps(starts: Tensor, ends: Tensor, frames: int) -> Tensor:
    """(..., frames): the share of each frame that lies in each span."""
    index = torch.arange(frames, device=starts.device)
    return (ends[..., None].minimum(index + 1) - starts[..., None].maximum(index)).clamp(min=0)


def span_means(values: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
    """The means (B, N, D) of values (B, T, D) over spans (B, N). An empty span gives zeros."""
    shares = frame_overlaps(starts, ends, values.shape[1]).to(values.dtype)
    return F.normalize(shares, p=1, dim=2, eps=1e-6) @ values
