"""From frames and speech to a state for each frame.

Shapes: B videos, T frames (padded), F feature width, D width, S spoken words (padded).
"""

import torch
from torch import Tensor, nn

from densecue.families.convolution import POSITION_WAVES, DilatedBlock, position_waves
from densecue.families.dropout import drop_channels, dropout
from densecue.families.framewise.assets import Assets
from densecue.families.framewise.settings import Model
from densecue.families.network import Batch, length_mask


def visible_frames(batch: Batch) -> Tensor:
    return length_mask(batch["frame_count"], batch["frames"].shape[1])


def spoken_words(batch: Batch) -> Tensor:
    return length_mask(batch["speech_length"], batch["speech"].shape[1])


class Encoder(nn.Module):
    def __init__(self, settings: Model, assets: Assets) -> None:
        super().__init__()
        self._settings, width = settings, settings.width
        self.from_features = nn.Linear(assets.statistics.shape[1], width)
        self.from_position = nn.Linear(POSITION_WAVES + 1, width)
        self.from_speech = None
        if assets.has_speech:
            self.from_speech = nn.Embedding(len(assets.words), width)
            nn.init.normal_(self.from_speech.weight, std=0.1)
        self.blocks = nn.ModuleList(
            DilatedBlock(width, layer, settings.dropout) for layer in range(settings.layers)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each frame's own content joined with its state (B, T, 2 D), and that state alone."""
        rate = self._settings.feature_dropout if self.training else 0.0
        content_BTD = self.from_features(drop_channels(batch["frames"].float(), rate))
        if self.from_speech is not None:
            content_BTD = content_BTD + self._speech(self.from_speech, batch, rate)
        states_BTD = content_BTD + self.from_position(_position_code(batch))
        visible_BT1 = visible_frames(batch)[..., None]
        for block in self.blocks:
            states_BTD = block(states_BTD, visible_BT1)
        states_BTD = self.norm(states_BTD)
        return torch.cat([content_BTD, states_BTD], dim=2), states_BTD

    def _speech(self, embedding: nn.Embedding, batch: Batch, rate: float) -> Tensor:
        """The sum of each frame's words, over the root of their number."""
        counts_B1 = batch["frame_count"][:, None]
        heard_BS = dropout(spoken_words(batch).float(), rate)
        frame_BS = (batch["speech_times"] * counts_B1).long().minimum(counts_B1 - 1)
        words_BSD = embedding(batch["speech"]) * heard_BS[..., None]
        size = batch["frames"].shape[:2]
        sums_BTD = words_BSD.new_zeros(*size, embedding.embedding_dim)
        sums_BTD = sums_BTD.scatter_add(1, frame_BS[..., None].expand_as(words_BSD), words_BSD)
        number_BT = heard_BS.new_zeros(size).scatter_add(1, frame_BS, heard_BS)
        return sums_BTD * number_BT.clamp(min=1).rsqrt()[..., None]


def _position_code(batch: Batch) -> Tensor:
    """Each frame's place in its video, and the video's length."""
    frames = torch.arange(batch["frames"].shape[1], device=batch["frames"].device)
    shares_BT = (frames + 0.5) / batch["frame_count"][:, None]
    minutes_B11 = (batch["duration"].float() / 60).log()[:, None, None]
    return torch.cat([position_waves(shares_BT), minutes_B11.expand(*shares_BT.shape, 1)], dim=2)
