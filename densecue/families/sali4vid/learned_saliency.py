"""STaRC's saliency: a learned score for each frame, which the decoder also reads.

Shapes: B videos, T frames, W the temporal encoder's width, D T5's width.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from densecue.families.sali4vid.attention import as_bias

_WINDOWS = (8, 32, 64)
_TEMPERATURE = 0.5


class LearnedSaliency(nn.Module):
    def __init__(self, width: int, text_width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.query = nn.Parameter(torch.zeros(width))
        self.of_frame, self.of_video = nn.Linear(width, width), nn.Linear(width, width)
        self.to_text = nn.Linear(1, text_width)

    def forward(
        self, encoded_BTW: Tensor, visible_BT: Tensor, encode: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        """Each frame's saliency (B, T). `encode` is a second pass of the temporal encoder."""
        scale, hidden_BT = encoded_BTW.shape[2] ** -0.5, as_bias(visible_BT)
        index = torch.arange(encoded_BTW.shape[1], device=encoded_BTW.device)
        scores_BTT = (encoded_BTW @ encoded_BTW.mT).float() * scale
        # A padding frame sees itself, so that its softmax has something to weigh.
        seen_BTT = visible_BT[:, None] | (index[:, None] == index)
        weights = [
            (scores_BTT + as_bias(seen_BTT & (index[:, None] // size == index // size))).softmax(2)
            for size in _WINDOWS
        ]
        refined_BTW = encoded_BTW + self.norm(torch.stack(weights).mean(dim=0) @ encoded_BTW)
        again_BTW = encode(refined_BTW, visible_BT)
        video_B1W = (again_BTW @ self.query * scale + hidden_BT).softmax(dim=1)[:, None] @ again_BTW
        return (self.of_frame(refined_BTW) * self.of_video(video_B1W)).sum(dim=2).float() * scale


def saliency_losses(saliency_BT: Tensor, real_BT: Tensor, in_event_BT: Tensor) -> Tensor:
    """(B,): the mean over the frames inside events of −log softmax."""
    shares_BT = (saliency_BT / _TEMPERATURE + as_bias(real_BT)).log_softmax(dim=1)
    return -shares_BT.masked_fill(~in_event_BT, 0).sum(dim=1) / in_event_BT.sum(dim=1)
