"""Spans as shares of the video's duration. Names say which of the two formats they take."""

import torch
from torch import Tensor

from densecue.families.spans import span_means


def centre_length_to_start_end(spans: Tensor) -> Tensor:
    centre, length = spans.unbind(-1)
    return torch.stack([centre - length / 2, centre + length / 2], dim=-1)


def start_end_to_centre_length(spans: Tensor) -> Tensor:
    start, end = spans.unbind(-1)
    return torch.stack([(start + end) / 2, (end - start).abs()], dim=-1)


def means_over_centre_length(frames: Tensor, spans: Tensor) -> Tensor:
    """The mean (B, N, F) of the frames (B, T, F) under each span (B, N, 2)."""
    edges = centre_length_to_start_end(spans).clamp(0, 1) * frames.shape[1]
    return span_means(frames, *edges.unbind(-1))


def giou_of_centre_length(first: Tensor, second: Tensor) -> Tensor:
    """Generalised IoU, broadcast over all axes but the last."""
    start_1, end_1 = centre_length_to_start_end(first).unbind(-1)
    start_2, end_2 = centre_length_to_start_end(second).unbind(-1)
    overlap = (torch.minimum(end_1, end_2) - torch.maximum(start_1, start_2)).clamp(min=0)
    union = (first[..., 1] + second[..., 1] - overlap).clamp(min=1e-8)
    hull = (torch.maximum(end_1, end_2) - torch.minimum(start_1, start_2)).clamp(min=1e-8)
    return overlap / union - (hull - union) / hull
