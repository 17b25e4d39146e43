"""Table 9: does the temporal encoder attend to the true events?

Shapes: B videos, H heads, T frames.
"""

import torch
from torch import Tensor

from densecue.families.network import LossTerm


def attention_diagnostics(
    attention_BHTT: Tensor, real_BT: Tensor, in_event_BT: Tensor
) -> dict[str, LossTerm]:
    """Means over videos. A frame's attention is 1 where all real frames get the same."""
    received_BT = (attention_BHTT.mean(1) * real_BT[:, :, None]).sum(1) * real_BT
    frames_B1 = real_BT.sum(1, keepdim=True)
    received_BT = received_BT * frames_B1 / received_BT.sum(1, keepdim=True)
    order_BT = received_BT.argsort(dim=1, descending=True, stable=True)
    top_tenth_BT = order_BT.argsort(dim=1) < torch.ceil(frames_B1 / 10)
    return {
        "attention_inside": _mean_over(received_BT, in_event_BT),
        "attention_outside": _mean_over(received_BT, real_BT & ~in_event_BT),
        "attention_top_tenth_iou": _mean_over(
            top_tenth_BT & in_event_BT, top_tenth_BT | in_event_BT
        ),
    }


def _mean_over(values_BT: Tensor, chosen_BT: Tensor) -> LossTerm:
    """Each video's mean over its chosen frames. A video with none is not counted."""
    counts_B = chosen_BT.sum(1)
    means_B = (values_BT * chosen_BT).sum(1) / counts_B.clamp(min=1)
    return LossTerm(means_B.sum(), float((counts_B > 0).sum()), weight=0.0)
