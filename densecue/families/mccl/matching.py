"""One-to-one matchings between queries and true events (Eq. 9 and 11).

A matching is a mask (..., B, N, G) of the pairs that it holds, so its shape is known beforehand.

Shapes: B videos, N queries, G true events (padded).
"""

from collections.abc import Sequence

import numpy as np
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

_FOCAL_ALPHA, _FOCAL_GAMMA = 0.25, 2
_GIOU_COST, _FOCAL_COST = 4.0, 2.0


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


def location_costs(giou_losses: Tensor, if_event: Tensor, if_not: Tensor) -> Tensor:
    """From each pair's gIoU loss (..., N, G) and each query's `focal_terms` (..., N)."""
    return _GIOU_COST * giou_losses + _FOCAL_COST * (if_event - if_not)[..., None]


def cheapest_matchings(costs: Tensor, event_counts: Sequence[int]) -> np.ndarray:
    """The Hungarian matchings of the costs (..., B, N, G), padding left out."""
    # The step's one wait for the device.
    on_host = costs.cpu().numpy()
    # A diverged run must reach the loop's check of the loss, not fail in the solver.
    on_host = np.nan_to_num(on_host, nan=0, posinf=0, neginf=0)
    matchings = np.zeros(on_host.shape, bool)
    for place in np.ndindex(on_host.shape[:-2]):
        events, queries = linear_sum_assignment(on_host[place].T[: event_counts[place[-1]]])
        matchings[place][queries, events] = True
    return matchings


def matching_in_order(shape: Sequence[int], event_counts: Sequence[int]) -> np.ndarray:
    """For true segments: each event goes to the query that was made from it."""
    *_, queries, events = shape
    is_real = np.arange(events) < np.array(event_counts)[:, None, None]
    return np.broadcast_to(np.eye(queries, events, dtype=bool) & is_real, shape).copy()
