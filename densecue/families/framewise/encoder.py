"""A state for each frame, and from it the distributions of its event's start and end.

Shapes: B videos, T frames, D width, S spoken words, K a key's width, A anchors of a video (the
frames whose event is asked for), R anchors of all videos. T, S and A are padded.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from densecue.families.framewise.preparer import Assets
from densecue.families.framewise.settings import Model
from densecue.families.layers import (
    POSITION_WAVES,
    DilatedBlock,
    drop_channels,
    dropout,
    position_waves,
)
from densecue.families.network import Batch, length_mask, to_device

_DISTANCE_KNOTS = 10
_AFFINITY_WIDTH = 32
# Adam moves a weight by about its learning rate a step, too little for a lone factor.
_LIKENESS_GAIN = 10.0
_NEVER = -1e4
# In frames. It shares a boundary between the two edges that it lies between.
_LEAST_BLUR = 0.4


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
        self.from_encoded_speech = None
        if assets.speech_encoder:
            self.from_encoded_speech = nn.Linear(assets.speech_width + 1, width)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each frame's own content joined with its state (B, T, 2 D), and that state alone."""
        rate = self._settings.feature_dropout if self.training else 0.0
        content_BTD = self.from_features(drop_channels(batch["frames"].float(), rate))
        if self.from_speech is not None:
            content_BTD = content_BTD + self._speech(self.from_speech, batch, rate)
        if self.from_encoded_speech is not None:
            spoken = drop_channels(batch["speech_frames"].float(), rate)
            content_BTD = content_BTD + self.from_encoded_speech(spoken)
        states_BTD = content_BTD
        if self._settings.position:
            states_BTD = states_BTD + self.from_position(_position_code(batch))
        visible_BT1 = length_mask(batch["frame_count"], states_BTD.shape[1])[..., None]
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


@dataclass(frozen=True)
class Anchors:
    """The frames at which a step examines the true events. Times are in frames."""

    frames: Tensor
    """(B, A)."""
    events: Tensor
    """(B, A, 2): the span of each anchor's event."""
    parts: Tensor
    """(B, A, 2): a random part of that span around the anchor, from which to tell its caption."""
    rows: tuple[Tensor, Tensor]
    """Each anchor's video and place (R,)."""
    event_rows: tuple[Tensor, Tensor]
    """Its video and event (R,)."""
    is_real: Tensor
    """(R,): false where `rows` lists padding."""

    @classmethod
    def draw(cls, batch: Batch, host: Batch, each: int, with_padding: bool = False) -> "Anchors":
        """`batch` may have more padding than its `host` copy."""
        counts_B1 = batch["frame_count"][:, None]
        events = (batch["spans"] * counts_B1[..., None]).repeat_interleave(each, dim=1)
        draws = np.zeros((*events.shape[:2], 2), np.float32)
        is_real = np.zeros(events.shape[:2], bool)
        videos = zip(host["seed"].tolist(), host["event_count"].tolist(), strict=True)
        for video, (seed, count) in enumerate(videos):
            draws[video, : count * each] = np.random.default_rng(seed).random((count * each, 2))
            is_real[video, : count * each] = True
        videos_R, places_R = map(np.ascontiguousarray, (is_real | with_padding).nonzero())
        real_R = is_real[videos_R, places_R]
        arrays = {"draws": draws, "videos": videos_R, "places": places_R, "is_real": real_R}
        drawn = to_device(arrays, events.device)
        share, reach = drawn["draws"].unbind(2)
        times = torch.lerp(events[..., 0], events[..., 1], share)
        return cls(
            frames=times.long().minimum(counts_B1 - 1),
            events=events,
            parts=torch.lerp(times[..., None], events, reach[..., None]),
            rows=(drawn["videos"], drawn["places"]),
            event_rows=(drawn["videos"], drawn["places"] // each),
            is_real=drawn["is_real"],
        )


class Boundaries(nn.Module):
    """A boundary's score depends on the features beside it, on its distance, and on how much the
    frames on the way resemble the asking one. Start i lies before frame i, and end i after it."""

    def __init__(self, width: int, likeness: bool) -> None:
        super().__init__()
        self.likeness = nn.Parameter(torch.full((2,), 0.1)) if likeness else None
        self.edges = nn.Linear(2 * width, 2)
        self.video_ends = nn.Parameter(torch.zeros(2))
        self.distances = nn.Linear(width, 2 * _DISTANCE_KNOTS)
        self.keys = nn.Linear(width, _AFFINITY_WIDTH)
        self.affinity_bias = nn.Linear(width, 1)
        nn.init.zeros_(self.distances.weight)
        # Every doubling of the distance starts out about as likely.
        self.distances.bias = nn.Parameter(-math.log(2) * torch.arange(_DISTANCE_KNOTS).repeat(2))

    def forward(self, states_BTD: Tensor, batch: Batch, asking_BA: Tensor) -> Tensor:
        """Log-probabilities (2, B, A, T) of the start and of the end."""
        counts_B = batch["frame_count"]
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
        if self.likeness is not None:
            of_frames, of_change = _LIKENESS_GAIN * self.likeness
            looks_BTF = F.normalize(batch["frames"].float(), dim=2)
            alike_BAT = (_rows(looks_BTF, asking_BA) @ looks_BTF.mT).float()
            affinity_BAT = affinity_BAT + of_frames * (alike_BAT - 0.5)
            changes_BT = 1 - (looks_BTF[:, 1:] * looks_BTF[:, :-1]).sum(dim=2)
            starts_BT = starts_BT + of_change * F.pad(changes_BT, (1, 0), value=1.0)
            ends_BT = ends_BT + of_change * F.pad(changes_BT, (0, 1), value=1.0)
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
