"""Vid2Seq's transformer over the frames, learned saliency, and Table 9's diagnostics.

Shapes: B videos, T frames, F feature width, W encoder width, H heads, E width of a head,
Q queries, M keys.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from densecue.families.layers import Dropout, dropout
from densecue.families.network import LossTerm, xavier_linear
from densecue.families.sali4vid.settings import Model, Transformer

# Learned saliency's windows, in frames, and the temperature of its loss.
_WINDOWS, _TEMPERATURE = (8, 32, 64), 0.5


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


def width_adapter(inputs: int, outputs: int) -> nn.Module:
    """A linear map, only where the widths differ."""
    return nn.Identity() if inputs == outputs else xavier_linear(inputs, outputs)


class Block(nn.Module):
    def __init__(self, size: Transformer, dropout: float) -> None:
        super().__init__()
        self._heads = size.heads
        self.attention_norm = nn.LayerNorm(size.width)
        self.qkv = xavier_linear(size.width, 3 * size.width)
        self.attention_out = xavier_linear(size.width, size.width)
        self.mlp_norm = nn.LayerNorm(size.width)
        self.mlp_in = xavier_linear(size.width, size.mlp_width)
        self.mlp_out = xavier_linear(size.mlp_width, size.width)
        self.dropout = Dropout(dropout)

    def forward(self, states_BTW: Tensor, visible_BT: Tensor) -> Tensor:
        attended_BTW = self.attention_out(self._attend(states_BTW, visible_BT))
        states_BTW = states_BTW + self.dropout(attended_BTW)
        hidden = self.dropout(functional.gelu(self.mlp_in(self.mlp_norm(states_BTW))))
        return states_BTW + self.dropout(self.mlp_out(hidden))

    def _attend(self, states_BTW: Tensor, visible_BT: Tensor) -> Tensor:
        bias, rate = as_bias(visible_BT)[:, None, None], self.dropout.p if self.training else 0.0
        return attend(*self.queries_keys_values(states_BTW), bias, rate)

    def queries_keys_values(self, states_BTW: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        joined = self.qkv(self.attention_norm(states_BTW)).unflatten(-1, (3, self._heads, -1))
        queries_BHTE, keys_BHTE, values_BHTE = joined.permute(2, 0, 3, 1, 4)
        return queries_BHTE * queries_BHTE.shape[-1] ** -0.5, keys_BHTE, values_BHTE


class TemporalEncoder(nn.Module):
    def __init__(self, settings: Model, frames: int, feature_width: int) -> None:
        super().__init__()
        size = settings.temporal
        self.from_features = width_adapter(feature_width, size.width)
        self.positions = nn.Parameter(torch.empty(1, frames, size.width))
        nn.init.normal_(self.positions, std=settings.position_deviation)
        self.dropout = Dropout(settings.dropout)
        self.blocks = nn.ModuleList(Block(size, settings.dropout) for _ in range(size.layers))
        self.norm = nn.LayerNorm(size.width)
        nn.init.constant_(self.norm.weight, settings.video_gain)

    def forward(self, frames_BTF: Tensor, visible_BT: Tensor) -> Tensor:
        return self.encode_states(self._embed(frames_BTF), visible_BT)

    def encode_states(self, states_BTW: Tensor, visible_BT: Tensor) -> Tensor:
        """The blocks alone, over states that already have the encoder's width."""
        for block in self.blocks:
            states_BTW = block(states_BTW, visible_BT)
        return self.norm(states_BTW)

    def last_attention(self, frames_BTF: Tensor, visible_BT: Tensor) -> Tensor:
        """The last block's attention (B, H, T, T), which the fused kernel does not give."""
        states_BTW, (*earlier, last) = self._embed(frames_BTF), self.blocks
        for block in earlier:
            states_BTW = block(states_BTW, visible_BT)
        assert isinstance(last, Block)
        queries_BHTE, keys_BHTE, _ = last.queries_keys_values(states_BTW)
        return (queries_BHTE @ keys_BHTE.mT + as_bias(visible_BT)[:, None, None]).softmax(-1)

    def _embed(self, frames_BTF: Tensor) -> Tensor:
        positions_1TW = self.positions[:, : frames_BTF.shape[1]]
        return self.dropout(self.from_features(frames_BTF) + positions_1TW)


class LearnedSaliency(nn.Module):
    def __init__(self, width: int, text_width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.query = nn.Parameter(torch.zeros(width))
        self.of_frame, self.of_video = nn.Linear(width, width), nn.Linear(width, width)
        self.to_text = nn.Linear(1, text_width)

    def forward(self, encoded_BTW: Tensor, visible_BT: Tensor, encoder: TemporalEncoder) -> Tensor:
        """Each frame's saliency (B, T), with a second pass of the `encoder`."""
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
        again_BTW = encoder.encode_states(refined_BTW, visible_BT)
        video_B1W = (again_BTW @ self.query * scale + hidden_BT).softmax(dim=1)[:, None] @ again_BTW
        return (self.of_frame(refined_BTW) * self.of_video(video_B1W)).sum(dim=2).float() * scale


def saliency_losses(saliency_BT: Tensor, real_BT: Tensor, in_event_BT: Tensor) -> Tensor:
    """(B,): the mean over the frames inside events of −log softmax."""
    shares_BT = (saliency_BT / _TEMPERATURE + as_bias(real_BT)).log_softmax(dim=1)
    return -shares_BT.masked_fill(~in_event_BT, 0).sum(dim=1) / in_event_BT.sum(dim=1)


def attention_diagnostics(
    attention_BHTT: Tensor, real_BT: Tensor, in_event_BT: Tensor
) -> dict[str, LossTerm]:
    """Means over videos. A frame's attention is 1 where all real frames get the same."""
    received_BT = (attention_BHTT.mean(1) * real_BT[:, :, None]).sum(1) * real_BT
    frames_B1 = real_BT.sum(1, keepdim=True)
    received_BT = received_BT * frames_B1 / received_BT.sum(1, keepdim=True)
    order_BT = received_BT.argsort(dim=1, descending=True, stable=True)
    top_BT = order_BT.argsort(dim=1) < torch.ceil(frames_B1 / 10)
    return {
        "attention_inside": _mean_over(received_BT, in_event_BT),
        "attention_outside": _mean_over(received_BT, real_BT & ~in_event_BT),
        "attention_top_tenth_iou": _mean_over(top_BT & in_event_BT, top_BT | in_event_BT),
    }


def _mean_over(values_BT: Tensor, chosen_BT: Tensor) -> LossTerm:
    """Each video's mean over its chosen frames. A video with none is not counted."""
    counts_B = chosen_BT.sum(1)
    means_B = (values_BT * chosen_BT).sum(1) / counts_B.clamp(min=1)
    return LossTerm(means_B.sum(), float((counts_B > 0).sum()), weight=0.0)
