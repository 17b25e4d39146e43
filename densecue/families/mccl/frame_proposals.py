"""Queries that start from the encoder's own proposals, as in two-stage Deformable DETR.

Learned queries need thousands of videos to find their events. Here every frame proposes the event
around it, and so every frame is an example.

Shapes: B videos, T frames, N queries, G true events (padded), D width.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from densecue.families.convolution import DilatedBlock
from densecue.families.mccl.settings import Model
from densecue.families.mccl.spans import centre_length_to_start_end, giou_of_centre_length
from densecue.families.spans import frame_overlaps

_LAYERS = 4
_INITIAL_REACH_LOGIT = -2.5


@dataclass(frozen=True)
class FrameProposals:
    states: Tensor
    """(B, T, D)."""
    spans: Tensor
    """(B, T, 2): centre and length."""
    quality: Tensor
    """(B, T): logits of the span's IoU with the frame's event."""


class Proposer(nn.Module):
    def __init__(self, settings: Model) -> None:
        super().__init__()
        self.blocks = nn.Sequential(
            *(DilatedBlock(settings.width, layer, settings.dropout) for layer in range(_LAYERS)),
            nn.LayerNorm(settings.width),
        )
        self.head = nn.Linear(settings.width, 3)
        nn.init.zeros_(self.head.weight)
        self.head.bias = nn.Parameter(torch.tensor([_INITIAL_REACH_LOGIT] * 2 + [0.0]))

    def forward(self, frames_BTD: Tensor) -> FrameProposals:
        states_BTD, count = self.blocks(frames_BTD), frames_BTD.shape[1]
        before, after, quality = self.head(states_BTD).float().unbind(2)
        middles = (torch.arange(count, device=frames_BTD.device) + 0.5) / count
        start, end = middles - before.sigmoid(), middles + after.sigmoid()
        spans = torch.stack([(start + end) / 2, end - start], dim=2)
        return FrameProposals(states_BTD, spans, quality)


@torch.no_grad()
def best_frames(proposals: FrameProposals, count: int) -> Tensor:
    """(B, N), by soft non-maximum suppression."""
    spans, scores_BT = proposals.spans, proposals.quality.sigmoid()
    spared_BTT = 1 - giou_of_centre_length(spans[:, :, None], spans[:, None]).clamp(0, 1)
    videos, chosen = torch.arange(len(spans), device=spans.device), []
    for _ in range(count):
        chosen.append(scores_BT.argmax(dim=1))
        scores_BT = scores_BT * spared_BTT[videos, chosen[-1]]
    return torch.stack(chosen, dim=1)


def proposal_losses(proposals: FrameProposals, true_spans: Tensor) -> tuple[Tensor, Tensor]:
    """The gIoU loss summed over events, whose frames share it; and the quality's over videos."""
    count = proposals.quality.shape[1]
    edges = centre_length_to_start_end(true_spans) * count
    inside_BGT = frame_overlaps(edges[..., 0], edges[..., 1], count)
    giou_BGT = giou_of_centre_length(true_spans[:, :, None], proposals.spans[:, None])
    quality_BT = (giou_BGT.detach().clamp(0, 1) * (inside_BGT > 0)).amax(dim=1)
    return (
        (F.normalize(inside_BGT, p=1, dim=2) * (1 - giou_BGT)).sum(),
        F.binary_cross_entropy_with_logits(proposals.quality, quality_BT, reduction="sum") / count,
    )
