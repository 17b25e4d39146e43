"""Attention, for the temporal encoder and for T5.

Shapes: B videos, H heads, Q queries, M keys, E width of a head.
"""

from torch import Tensor
from torch.nn import functional

from densecue.families.dropout import dropout


def as_bias(visible: Tensor) -> Tensor:
    """What to add to the scores: 0 where visible, and −∞ elsewhere."""
    return visible.float().log()


def attend(
    queries_BHQE: Tensor, keys_BHME: Tensor, values_BHME: Tensor, bias: Tensor | None, rate: float
) -> Tensor:
    """(B, Q, H·E), from scores that are not scaled. `rate` is the dropout of the weights."""
    if rate and queries_BHQE.device.type == "cpu":
        # A CPU has no fused attention with dropout, and torch's fallback is in fp32 throughout.
        scores_BHQM = queries_BHQE @ keys_BHME.mT
        if bias is not None:
            scores_BHQM += bias
        read_BHQE = dropout(scores_BHQM.softmax(-1), rate) @ values_BHME
    else:
        read_BHQE = functional.scaled_dot_product_attention(
            queries_BHQE, keys_BHME, values_BHME, bias, rate, scale=1.0
        )
    return read_BHQE.transpose(1, 2).flatten(2)
