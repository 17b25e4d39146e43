"""One-to-one matchings between queries and true events (Eq. 9 and 11).

Shapes: B videos, N queries, G true events (padded), K matched pairs of all videos.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from densecue.families.mccl.spans import giou_of_centre_length

_FOCAL_ALPHA, _FOCAL_GAMMA = 0.25, 2
_GIOU_COST, _FOCAL_COST = 4.0, 2.0


@dataclass(frozen=True)
class Pairs:
    """Three index vectors (K,), ordered by video and then by event."""

    video: Tensor
    query: Tensor
    event: Tensor


def focal_terms(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Each query's focal loss if it is an event, and if it is not."""
    probability = logits.sigmoid()
    positive = -_FOCAL_ALPHA * (1 - probability) ** _FOCAL_GAMMA * F.logsigmoid(logits)
    negative = -(1 - _FOCAL_ALPHA) * probability**_FOCAL_GAMMA * F.logsigmoid(-logits)
    return positive, negative


def event_probability(logits: Tensor) -> Tensor:
    """The chance of being an event for which the focal loss is least at these logits."""
    logits = logits.clamp(-15, 15)

    def slope(own: Tensor) -> Tensor:
        right = own.sigmoid()
        wrong = (-own).sigmoid()
        return wrong**_FOCAL_GAMMA * (wrong - _FOCAL_GAMMA * right * F.logsigmoid(own))

    if_event, if_not = _FOCAL_ALPHA * slope(logits), (1 - _FOCAL_ALPHA) * slope(-logits)
    return if_not / (if_event + if_not)


def location_costs(spans: Tensor, confidence: Tensor, true_spans: Tensor) -> Tensor:
    """(B, N, G), from spans of centre and length."""
    giou = giou_of_centre_length(spans[:, :, None], true_spans[:, None])
    positive, negative = focal_terms(confidence)
    return _GIOU_COST * (1 - giou) + _FOCAL_COST * (positive - negative)[:, :, None]


def cheapest_pairs(costs: Tensor, event_counts: Sequence[int]) -> Pairs:
    """The Hungarian matching of each video's costs (B, N, G), padding left out."""
    # A diverged run must reach the loop's check of the loss, not fail in the solver.
    on_host = costs.detach().float().nan_to_num(0, 0, 0).cpu().numpy()
    found = []
    for video, count in enumerate(event_counts):
        events, queries = linear_sum_assignment(on_host[video, :, :count].T)
        found.append(np.stack([np.full_like(events, video), queries, events]))
    return Pairs(*torch.from_numpy(np.concatenate(found, axis=1)).to(costs.device))


def agreement(first: Pairs, second: Pairs) -> Tensor:
    """How many pairs the two matchings share."""
    same = first.video[:, None] == second.video
    same &= (first.query[:, None] == second.query) & (first.event[:, None] == second.event)
    return same.sum().float()
