"""For a frame within an event, the distributions of that event's start and end.

A boundary's score depends on the features of its frame, on its distance, and on how much the
frames on the way resemble the asking one. Where the features say little, the distributions widen.

Shapes: B videos, T frames, A asking frames, D width, K a key's width.
Start i lies before frame i, end i after it.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from densecue.families.framewise.anchors import Anchors

_DISTANCE_KNOTS = 10
_AFFINITY_WIDTH = 32
_NEVER = -1e4
# In frames. It shares a boundary between the two edges that it lies between.
_LEAST_BLUR = 0.4


class Boundaries(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.edges = nn.Linear(2 * width, 2)
        self.video_ends = nn.Parameter(torch.zeros(2))
        self.distances = nn.Linear(width, 2 * _DISTANCE_KNOTS)
        self.keys = nn.Linear(width, _AFFINITY_WIDTH)
        self.affinity_bias = nn.Linear(width, 1)
        nn.init.zeros_(self.distances.weight)
        # Every doubling of the distance starts out about as likely.
        self.distances.bias = nn.Parameter(-math.log(2) * torch.arange(_DISTANCE_KNOTS).repeat(2))

    def forward(self, states_BTD: Tensor, counts_B: Tensor, asking_BA: Tensor) -> Tensor:
        """Log-probabilities (2, B, A, T) of the start and of the end."""
        frames = torch.arange(states_BTD.shape[1], device=states_BTD.device)
        visible_BT = frames < counts_B[:, None]
        own_BAD = _rows(states_BTD, asking_BA)
        offsets_BAT = frames - asking_BA[..., None]

        padded = F.pad(states_BTD * visible_BT[..., None], (0, 0, 1, 1))
        edges = self.edges(torch.cat([padded[:, :-1], padded[:, 1:]], dim=2)).float()
        starts_BT = edges[:, :-1, 0] + self.video_ends[0] * (frames == 0)
        ends_BT = edges[:, 1:, 1] + self.video_ends[1] * (frames == counts_B[:, None] - 1)

        keys_BTK = F.normalize(self.keys(states_BTD).float(), dim=2)
        cosines_BAT = _rows(keys_BTK, asking_BA) @ keys_BTK.mT
        affinity_BAT = cosines_BAT.float() - 0.5 + 0.1 * self.affinity_bias(own_BAD).float()
        through_BAT = affinity_BAT.cumsum(dim=2)

        place = (1 + offsets_BAT.abs()).log2().clamp(max=_DISTANCE_KNOTS - 1.001)
        knots = self.distances(own_BAD).float().unflatten(2, (2, -1)).permute(2, 0, 1, 3)
        lower = place.long().expand(2, -1, -1, -1)
        by_distance = torch.lerp(knots.gather(3, lower), knots.gather(3, lower + 1), place.frac())

        scores = by_distance + torch.stack(
            [starts_BT[:, None] - through_BAT + affinity_BAT, ends_BT[:, None] + through_BAT]
        )
        allowed = torch.stack([offsets_BAT <= 0, (offsets_BAT >= 0) & visible_BT[:, None]])
        return scores.masked_fill(~allowed, _NEVER).log_softmax(dim=3)


def _rows(values_BTD: Tensor, frames_BA: Tensor) -> Tensor:
    # `take_along_dim` would tie compiled code to one shape.
    return values_BTD.gather(1, frames_BA[..., None].expand(-1, -1, values_BTD.shape[2]))


def boundary_targets(anchors: Anchors, counts_B: Tensor, frames: int, blur: float) -> Tensor:
    """Distributions (2, B, A, T) around the true start and end."""
    index = torch.arange(frames, device=counts_B.device)
    start, end = anchors.events[..., :1], anchors.events[..., 1:]
    deviation = _LEAST_BLUR + blur * (end - start)
    gaps = torch.stack([index - start, index + 1 - end]) / deviation
    offsets = index - anchors.frames[..., None]
    allowed = torch.stack([offsets <= 0, (offsets >= 0) & (index < counts_B[:, None, None])])
    return (-0.5 * gaps**2).masked_fill(~allowed, -torch.inf).softmax(dim=3)
