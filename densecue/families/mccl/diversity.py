"""ROS-DVC's two losses, which keep queries from describing the same thing.

Shapes: B videos, N queries, G true events (padded), D width.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from densecue.families.mccl.spans import giou_of_centre_length

_TEMPERATURE = 0.15


def overlap_losses(spans: Tensor, true_spans: Tensor, gamma: float) -> Tensor:
    """(..., B): a query pays for overlapping others, and pays less if it covers true events."""
    others = 1 - torch.eye(spans.shape[-2], device=spans.device)
    crowding = _mean_of_overlapping(_iou(spans, spans) * others)
    # Padding has no length, yet rounding can leave it an overlap just above 0.
    is_event = true_spans[..., None, :, 1] > 0
    truth = _mean_of_overlapping(_iou(spans, true_spans) * is_event)
    weights = gamma * truth + (1 - gamma) * (1 - truth)
    return -(weights * (1 - crowding).clamp(min=1e-6).log()).mean(dim=-1)


def _iou(first: Tensor, second: Tensor) -> Tensor:
    # On a line, the generalised IoU of spans that overlap is their IoU.
    return giou_of_centre_length(first[..., None, :], second[..., None, :, :]).clamp(min=0)


def _mean_of_overlapping(iou: Tensor) -> Tensor:
    return iou.sum(dim=-1) / (iou > 0).sum(dim=-1).clamp(min=1)


def contrast_loss(queries: Tensor, caption_queries: Tensor, is_matched_BN: Tensor) -> Tensor:
    """InfoNCE, summed: each matched query finds its own caption query among the unmatched ones."""
    with torch.autocast(queries.device.type, enabled=False):
        keys_BND = F.normalize(caption_queries.detach().float(), dim=2)
        scores_BNN = F.normalize(queries.float(), dim=2) @ keys_BND.mT / _TEMPERATURE
    is_own_NN = torch.eye(queries.shape[1], dtype=torch.bool, device=queries.device)
    scores_BNN = scores_BNN.masked_fill(is_matched_BN[:, None] & ~is_own_NN, -torch.inf)
    return -(scores_BNN.log_softmax(dim=2).diagonal(dim1=1, dim2=2) * is_matched_BN).sum()
