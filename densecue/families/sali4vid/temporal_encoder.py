"""Vid2Seq's transformer over the frames.

Shapes: B videos, T frames, F feature width, W encoder width, H heads, E width of a head.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from densecue.families.dropout import Dropout
from densecue.families.network import xavier_linear
from densecue.families.sali4vid.attention import as_bias, attend
from densecue.families.sali4vid.settings import Model, Transformer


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

    def attention(self, states_BTW: Tensor, visible_BT: Tensor) -> Tensor:
        """The weights (B, H, T, T) that the fused kernel in `forward` does not give."""
        queries_BHTE, keys_BHTE, _ = self._queries_keys_values(states_BTW)
        scores_BHTT = queries_BHTE @ keys_BHTE.mT
        return scores_BHTT.masked_fill(~visible_BT[:, None, None], -torch.inf).softmax(-1)

    def _attend(self, states_BTW: Tensor, visible_BT: Tensor) -> Tensor:
        bias, rate = as_bias(visible_BT)[:, None, None], self.dropout.p if self.training else 0.0
        return attend(*self._queries_keys_values(states_BTW), bias, rate)

    def _queries_keys_values(self, states_BTW: Tensor) -> tuple[Tensor, Tensor, Tensor]:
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
        return self.norm(self._through(len(self.blocks), frames_BTF, visible_BT))

    def again(self, states_BTW: Tensor, visible_BT: Tensor) -> Tensor:
        """The blocks alone, over states that already have the encoder's width."""
        for block in self.blocks:
            states_BTW = block(states_BTW, visible_BT)
        return self.norm(states_BTW)

    def last_attention(self, frames_BTF: Tensor, visible_BT: Tensor) -> Tensor:
        """The last block's attention (B, H, T, T), from each frame to each frame."""
        last = self.blocks[-1]
        assert isinstance(last, Block)
        states_BTW = self._through(len(self.blocks) - 1, frames_BTF, visible_BT)
        return last.attention(states_BTW, visible_BT)

    def _through(self, blocks: int, frames_BTF: Tensor, visible_BT: Tensor) -> Tensor:
        positions_1TW = self.positions[:, : frames_BTF.shape[1]]
        states_BTW = self.dropout(self.from_features(frames_BTF) + positions_1TW)
        for block in list(self.blocks)[:blocks]:
            states_BTW = block(states_BTW, visible_BT)
        return states_BTW
