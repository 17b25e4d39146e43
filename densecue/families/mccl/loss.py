"""The decoder layers' losses (Eq. 10 to 14), all layers at once, and the weight of every term.

Each loss is first worked out for every pair of a query and a true event. The matchings' costs
follow from that, and the matchings then choose the pairs that count. They come stacked as
(1 or 2, Y, B, N, G): by location first, and by meaning last if there is one.

Shapes: Y decoder layers, B videos, N queries, G true events (padded).
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from densecue.families.mccl.diversity import overlap_losses
from densecue.families.mccl.generator import Proposals
from densecue.families.mccl.matching import focal_terms, location_costs
from densecue.families.mccl.settings import Loss
from densecue.families.mccl.spans import giou_of_centre_length
from densecue.families.network import Batch

_COUNT_DEVIATION = 2.0


def term_weights(settings: Loss) -> dict[str, float]:
    """Eq. 15, with the two terms of Eq. 16 that inference needs to choose events."""
    return {
        "giou": settings.giou_weight,
        "location_giou": settings.location_giou_weight,
        "caption": settings.caption_weight,
        "semantic": settings.semantic_weight,
        "triplet": settings.triplet_weight,
        "mil": settings.mil_weight,
        "focal": settings.focal_weight,
        "count": settings.count_weight,
        "overlap": settings.overlap_weight,
        "contrast": settings.contrast_weight,
        "proposal_giou": settings.proposal_weight,
        "proposal_quality": settings.proposal_weight,
        "agreement": 0.0,
    }


def layer_term_names(settings: Loss, true_segments: bool) -> list[str]:
    """The terms that each decoder layer has."""
    semantic = settings.matching != "location"
    if true_segments:
        return ["caption", "semantic"] if semantic else ["caption"]
    names = ["caption", "giou", "focal", "count", *["overlap"] * bool(settings.overlap_weight)]
    return [*names, "semantic", "location_giou", "agreement"] if semantic else names


def caption_cosines(meanings: Tensor, caption_embeddings: Tensor) -> Tensor:
    """(Y, B, N, G), between the queries mapped to the text width and the true captions."""
    with torch.autocast(meanings.device.type, enabled=False):
        captions = F.normalize(caption_embeddings.float(), dim=-1)
        return F.normalize(meanings.float(), dim=-1) @ captions.transpose(1, 2)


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
    by_location = location_costs(*location)
    return torch.stack([by_location] if cosines is None else [by_location, -cosines])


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
