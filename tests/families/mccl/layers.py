"""One decoder layer's matchings and losses, without a network."""

import torch

from densecue.families.mccl import loss
from densecue.families.mccl.generator import Proposals
from densecue.families.mccl.loss import cheapest_matchings


def layer_losses(proposals, cosines, batch, settings):
    """The layer's terms but `caption`, and the queries that get the caption loss."""
    proposals = Proposals.stacked([proposals])
    cosines = None if cosines is None else cosines[None]
    location = loss.location_losses(proposals, batch["spans"])
    costs = loss.matching_costs(location, cosines)
    matchings = torch.from_numpy(cheapest_matchings(costs, batch["event_count"].tolist()))
    sums = loss.matched_losses(location, cosines, matchings, settings)
    sums |= loss.unmatched_losses(proposals, batch, settings)
    _, queries, _ = matchings[loss.describing_matching(settings), 0].nonzero(as_tuple=True)
    return {name: total for name, (total,) in sums.items()}, queries
