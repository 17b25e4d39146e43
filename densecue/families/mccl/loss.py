"""One decoder layer's matchings and losses (Eq. 10 to 14), and the weight of every term.

Shapes: B videos, N queries, G true events (padded).
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from densecue.families.mccl.diversity import overlap_losses
from densecue.families.mccl.generator import Proposals
from densecue.families.mccl.matching import (
    Pairs,
    agreement,
    cheapest_pairs,
    focal_terms,
    location_costs,
)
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
    """(B, N, G), between the queries mapped to the text width and the true captions."""
    with torch.autocast(meanings.device.type, enabled=False):
        captions = F.normalize(caption_embeddings.float(), dim=-1)
        return F.normalize(meanings.float(), dim=-1) @ captions.transpose(1, 2)


def layer_losses(
    proposals: Proposals | None, cosines: Tensor | None, batch: Batch, settings: Loss
) -> tuple[dict[str, Tensor], Pairs]:
    """The layer's summed terms but `caption`, and the pairs that get the caption loss."""
    counts = batch["event_count"]
    sums = {}
    if proposals is None:
        events = torch.arange(batch["spans"].shape[1], device=counts.device)
        video, event = (events < counts[:, None]).nonzero(as_tuple=True)
        by_location = described = Pairs(video, event, event)
    else:
        with torch.no_grad():
            costs = location_costs(proposals.spans, proposals.confidence, batch["spans"])
        by_location = described = localised = cheapest_pairs(costs, counts.tolist())
        if cosines is not None:
            by_meaning = localised = cheapest_pairs(-cosines, counts.tolist())
            if settings.matching == "semantic":
                described = by_meaning
            sums["location_giou"] = _giou_loss(proposals, by_location, batch)
            sums["agreement"] = agreement(by_location, by_meaning)
        sums["giou"] = _giou_loss(proposals, localised, batch)
        sums["focal"] = _focal_loss(proposals.confidence, described)
        capped = counts.clamp(max=proposals.count.shape[1] - 1)
        sums["count"] = count_loss(proposals.count, capped, settings.counter)
        if settings.overlap_weight:
            crowding = overlap_losses(proposals.spans, batch["spans"], settings.overlap_gamma)
            sums["overlap"] = crowding.sum()
    if cosines is not None:
        matched = cosines[by_location.video, by_location.query, by_location.event]
        sums["semantic"] = (1 - matched).sum()
    return sums, described


def count_loss(logits: Tensor, counts: Tensor, counter: str) -> Tensor:
    """Summed over videos. Softened, each count is a yes or no, and a near miss costs little."""
    if counter == "plain":
        return F.cross_entropy(logits, counts, reduction="sum")
    gaps = torch.arange(logits.shape[1], device=logits.device) - counts[:, None]
    weights = torch.where(gaps == 0, 1, 1 - torch.exp(-0.5 * (gaps / _COUNT_DEVIATION) ** 2))
    wrong = F.binary_cross_entropy_with_logits(logits, (gaps == 0).float(), reduction="none")
    return (weights * wrong).mean(dim=1).sum()


def _giou_loss(proposals: Proposals, pairs: Pairs, batch: Batch) -> Tensor:
    found, true = (
        proposals.spans[pairs.video, pairs.query],
        batch["spans"][pairs.video, pairs.event],
    )
    return (1 - giou_of_centre_length(found, true)).sum()


def _focal_loss(confidence: Tensor, pairs: Pairs) -> Tensor:
    is_event = torch.zeros_like(confidence, dtype=torch.bool)
    is_event[pairs.video, pairs.query] = True
    return torch.where(is_event, *focal_terms(confidence)).sum()
