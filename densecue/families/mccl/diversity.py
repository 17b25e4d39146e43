"""ROS-DVC's two losses, which keep queries from describing the same thing.

Shapes: B videos, N queries, G true events (padded), D width, K matched pairs of all videos.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from densecue.families.mccl.matching import Pairs
from densecue.families.mccl.spans import giou_of_centre_length

_TEMPERATURE = 0.15


def overlap_losses(spans: Tensor, true_spans: Tensor, gamma: float) -> Tensor:
    """(B,): a query pays for overlapping others, and pays less if it covers true events."""
    others = 1 - torch.eye(spans.shape[1], device=spans.device)
    crowding = _mean_of_overlapping(_iou(spans, spans) * others)
    # Padding has no length, and so overlaps nothing.
    truth = _mean_of_overlapping(_iou(spans, true_spans))
    weights = gamma * truth + (1 - gamma) * (1 - truth)
    return -(weights * (1 - crowding).clamp(min=1e-6).log()).mean(dim=1)


def _iou(first: Tensor, second: Tensor) -> Tensor:
    # On a line, the generalised IoU of spans that overlap is their IoU.
    return giou_of_centre_length(first[:, :, None], second[:, None]).clamp(min=0)


def _mean_of_overlapping(iou: Tensor) -> Tensor:
    return iou.sum(dim=2) / (iou > 0).sum(dim=2).clamp(min=1)


def contrast_loss(queries: Tensor, caption_queries: Tensor, pairs: Pairs) -> Tensor:
    """InfoNCE, summed: each matched query finds its own caption query among the unmatched ones."""
    own_KD = F.normalize(queries[pairs.video, pairs.query].float(), dim=1)
    keys_KND = F.normalize(caption_queries.detach().float(), dim=2)[pairs.video]
    scores_KN = (keys_KND * own_KD[:, None]).sum(dim=2) / _TEMPERATURE
    is_matched = torch.zeros(queries.shape[:2], dtype=torch.bool, device=queries.device)
    is_matched[pairs.video, pairs.query] = True
    hidden_KN = is_matched[pairs.video].scatter(1, pairs.query[:, None], False)
    return F.cross_entropy(
        scores_KN.masked_fill(hidden_KN, -torch.inf), pairs.query, reduction="sum"
    )
