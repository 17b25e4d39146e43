"""The matchings between queries and true events, and the losses that follow (Eq. 9 to 14).

Each loss is first worked out for every pair of a query and a true event. The matchings' costs
follow from that, and the matchings then choose the pairs that count. A matching is a mask of its
pairs, so its shape is known beforehand. They come stacked as (1 or 2, Y, B, N, G): by location
first, and by meaning last if there is one.

Shapes: Y decoder layers, B videos, N queries, G true events (padded), D width, E matched pairs of
all layers and videos.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from densecue.families.mccl.descriptor import PackedWords, pack_words
from densecue.families.mccl.generator import Proposals, giou_of_centre_length
from densecue.families.mccl.preparer import END
from densecue.families.mccl.settings import Loss, McclRecipe
from densecue.families.network import Batch, bucket, to_device

_FOCAL_ALPHA, _FOCAL_GAMMA = 0.25, 2
_GIOU_COST, _FOCAL_COST = 4.0, 2.0
_CONTRAST_TEMPERATURE = 0.15
_COUNT_DEVIATION = 2.0
# Few videos have more events and few captions more words, so those axes seldom change.
_SMALLEST_BUCKET = 32
_BY_EVENT = ("spans", "caption_embeddings", "segment_seconds")
EVENT_BUCKETS = dict.fromkeys(_BY_EVENT, (_SMALLEST_BUCKET,))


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


def term_weight(settings: Loss, term: str) -> float:
    """Eq. 15, with the two terms of Eq. 16 that inference needs to choose events."""
    name = "proposal" if term.startswith("proposal") else term.partition("_layer")[0]
    return 0.0 if name == "agreement" else getattr(settings, f"{name}_weight")


def layer_term_names(settings: Loss, true_segments: bool) -> list[str]:
    """The terms that each decoder layer has."""
    semantic = settings.matching != "location"
    if true_segments:
        return ["caption", "semantic"] if semantic else ["caption"]
    names = ["caption", "giou", "focal", "count", *["overlap"] * bool(settings.overlap_weight)]
    return [*names, "semantic", "location_giou", "agreement"] if semantic else names


def pairwise_cosines(first: Tensor, second: Tensor) -> Tensor:
    """(..., N, G), between vectors (..., N, any) and (..., G, any), in full precision."""
    with torch.autocast(first.device.type, enabled=False):
        return F.normalize(first.float(), dim=-1) @ F.normalize(second.float(), dim=-1).mT


class LocationLosses(NamedTuple):
    giou: Tensor
    """(Y, B, N, G)."""
    if_event: Tensor
    """(Y, B, N): the focal loss of a query that is matched."""
    if_not: Tensor


def location_losses(proposals: Proposals, true_spans: Tensor) -> LocationLosses:
    giou = giou_of_centre_length(proposals.spans[..., None, :], true_spans[:, None])
    return LocationLosses(1 - giou, *focal_terms(proposals.confidence))


@torch.no_grad()
def matching_costs(location: LocationLosses, cosines: Tensor | None) -> Tensor:
    focal = (location.if_event - location.if_not)[..., None]
    by_location = _GIOU_COST * location.giou + _FOCAL_COST * focal
    return torch.stack([by_location] if cosines is None else [by_location, -cosines])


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


def describing_matching(settings: Loss) -> int:
    """Which of the stacked matchings gets the caption loss."""
    return -1 if settings.matching == "semantic" else 0


def matched_losses(
    location: LocationLosses | None, cosines: Tensor | None, matchings: Tensor, settings: Loss
) -> dict[str, Tensor]:
    """Each layer's sums (Y,) of the terms that need a matching, but for `caption`."""
    sums, pair_axes = {}, (-3, -2, -1)
    by_location, last = matchings[0], matchings[-1]
    if location is not None:
        giou = (location.giou * matchings).sum(pair_axes).unbind()
        is_event = matchings[describing_matching(settings)].any(dim=-1)
        if cosines is not None:
            sums["location_giou"] = giou[0]
            sums["agreement"] = (by_location & last).sum(pair_axes, dtype=torch.float32)
        sums["giou"] = giou[-1]
        sums["focal"] = torch.where(is_event, location.if_event, location.if_not).sum((-2, -1))
    if cosines is not None:
        sums["semantic"] = ((1 - cosines) * by_location).sum(pair_axes)
    return sums


def unmatched_losses(proposals: Proposals, batch: Batch, settings: Loss) -> dict[str, Tensor]:
    """Each layer's sums (Y,) of the terms that need no matching."""
    capped = batch["event_count"].clamp(max=proposals.count.shape[-1] - 1)
    sums = {"count": count_loss(proposals.count, capped, settings.counter)}
    if settings.overlap_weight:
        crowding = overlap_losses(proposals.spans, batch["spans"], settings.overlap_gamma)
        sums["overlap"] = crowding.sum(dim=-1)
    return sums


def count_loss(logits: Tensor, counts: Tensor, counter: str) -> Tensor:
    """Summed over videos. Softened, each count is a yes or no, and a near miss costs little."""
    gaps = torch.arange(logits.shape[-1], device=logits.device) - counts[:, None]
    is_true = gaps == 0
    if counter == "plain":
        return -(logits.log_softmax(dim=-1) * is_true).sum((-2, -1))
    weights = torch.where(is_true, 1, 1 - torch.exp(-0.5 * (gaps / _COUNT_DEVIATION) ** 2))
    targets = is_true.float().expand_as(logits)
    wrong = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return (weights * wrong).mean(dim=-1).sum(dim=-1)


def overlap_losses(spans: Tensor, true_spans: Tensor, gamma: float) -> Tensor:
    """(..., B): a query pays for overlapping others, and pays less if it covers true events."""

    def mean_iou(others: Tensor, counted: Tensor) -> Tensor:
        """With those of `others` that a span overlaps. On a line, their gIoU is their IoU."""
        giou = giou_of_centre_length(spans[..., None, :], others[..., None, :, :])
        iou = giou.clamp(min=0) * counted
        return iou.sum(dim=-1) / (iou > 0).sum(dim=-1).clamp(min=1)

    crowding = mean_iou(spans, 1 - torch.eye(spans.shape[-2], device=spans.device))
    # Padding has no length, yet rounding can leave it an overlap just above 0.
    truth = mean_iou(true_spans, true_spans[..., None, :, 1] > 0)
    weights = gamma * truth + (1 - gamma) * (1 - truth)
    return -(weights * (1 - crowding).clamp(min=1e-6).log()).mean(dim=-1)


def contrast_loss(queries: Tensor, caption_queries: Tensor, is_matched_BN: Tensor) -> Tensor:
    """InfoNCE, summed: each matched query finds its own caption query among the unmatched ones."""
    scores_BNN = pairwise_cosines(queries, caption_queries.detach()) / _CONTRAST_TEMPERATURE
    is_own_NN = torch.eye(queries.shape[1], dtype=torch.bool, device=queries.device)
    scores_BNN = scores_BNN.masked_fill(is_matched_BN[:, None] & ~is_own_NN, -torch.inf)
    return -(scores_BNN.log_softmax(dim=2).diagonal(dim1=1, dim2=2) * is_matched_BN).sum()


class Targets(NamedTuple):
    matchings: Tensor
    """(1 or 2, Y, B, N, G)."""
    query: Tensor
    """(E,): the queries that get the caption loss, among all Y·B·N. Each layer has as many."""
    event: Tensor
    """(E,): their events, among the video's own."""
    words: PackedWords


def matched_targets(
    matchings: np.ndarray, host: Batch, recipe: McclRecipe, bucketed: bool, device: torch.device
) -> Targets:
    """The matchings on the device, with the true captions of the describing one."""
    layers, videos, queries, _ = matchings.shape[1:]
    by_event = np.nonzero(matchings[describing_matching(recipe.loss)].swapaxes(2, 3))
    layer, video, event, query = (index.reshape(layers, -1) for index in by_event)
    lengths = host["caption_lengths"].numpy()[video, event]
    words = host["words"].numpy()[video, event]
    query = (layer * videos + video) * queries + query
    if bucketed:
        # A spare pair has a caption of no words, and so no loss.
        _, pairs, longest = words.shape
        spare_pairs = (0, bucket(pairs, _SMALLEST_BUCKET) - pairs)
        most = recipe.prepare.max_words + 1
        spare_words = (0, min(bucket(longest, _SMALLEST_BUCKET), most) - longest)
        query, event, lengths = (np.pad(x, ((0, 0), spare_pairs)) for x in (query, event, lengths))
        words = np.pad(words, ((0, 0), spare_pairs, spare_words), constant_values=END)
    arrays = {"matchings": matchings, "query": query.flatten(), "event": event.flatten()}
    packed = pack_words(words.reshape(-1, words.shape[2]), lengths.flatten(), bucketed, device)
    return Targets(**to_device(arrays, device), words=packed)
