"""Tie the decoder's time tokens to the video, which a small data set cannot teach it to do.

The video is cut into a cell between each two time bins. Time tokens are then chosen by pointing at
a cell's edge, and a caption is written while looking at the cells of its span.

Shapes: B videos, T frames, N time bins, C = N − 1 cells, L tokens, S speech tokens, M memory
entries, W the cells' width, D T5's width, V tokens.
"""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from densecue.families.layers import (
    POSITION_WAVES,
    DilatedBlock,
    Dropout,
    drop_channels,
    frame_overlaps,
    position_waves,
    span_means,
)
from densecue.families.sali4vid.settings import Grounding
from densecue.families.sali4vid.vocabulary import EOS, PAD, Vocabulary

_DISTANCE_KNOTS = 12
_KEY_WIDTH = 32
# The score of an impossible choice.
_NEVER = -1e4
# The size of what is added to a token's embedding, as a share of that embedding's.
_INPUT_SHARE = 0.3
# Attention to an entry falls with the square of its distance from the span, beyond this share.
_FOCUS = 0.02
# T5's encoder states are several times smaller than standardised features.
_SPEECH_GAIN = 5.0


class Place(NamedTuple):
    """Where each token stands: the bins of the last two time tokens, and if one awaits its end."""

    before: Tensor
    last: Tensor
    is_open: Tensor

    @classmethod
    def of(cls, tokens: Tensor, first_time: int) -> "Place":
        """For tokens (..., L) that each count among those before them."""
        is_time, bins = tokens >= first_time, (tokens - first_time).clamp(min=0)
        index = torch.arange(tokens.shape[-1], device=tokens.device)
        last = bins.gather(-1, (index * is_time).cummax(dim=-1).values)
        earlier = F.pad(last[..., :-1], (1, 0))
        before = earlier.gather(-1, (index * is_time).cummax(dim=-1).values)
        is_open = is_time.cumsum(dim=-1) % 2 == 1
        return cls(torch.where(is_open, last, before), last, is_open)

    @property
    def cells(self) -> tuple[Tensor, Tensor]:
        """The span of the event at hand. A time lies up to a bin after its token's."""
        return self.before + 0.5 - 0.01, self.last + 0.5


class Cues(NamedTuple):
    """What the decoder is given at each of its positions (B, L)."""

    before: Tensor
    """(B, L, D), added to the token's embedding."""
    after: Tensor
    """(B, L, D), added to the decoder's output."""
    focus: Tensor
    """(B, L, M), added to the scores of its attention to the memory."""
    pointer: Tensor
    """(B, L, N + 1), for `pointed`."""


class Guide(NamedTuple):
    """What grounding has worked out about some videos, before any token is written."""

    grounder: "Grounder"
    cells_BCW: Tensor
    pointer_B2NV: Tensor
    """The log-probability of each time token and then of EOS, after each bin: as the next event's
    start, and as the open one's end."""
    entries_BM2: Tensor
    """The span of each memory entry, in cells."""

    def of(self, rows: Tensor) -> "Guide":
        return Guide(self.grounder, *(part[rows] for part in self[1:]))

    def cues(self, tokens_BL: Tensor) -> Cues:
        return self._at(Place.of(tokens_BL, self.grounder.first_time))

    def cues_after(self, tokens_BKL: Tensor) -> Cues:
        """With a position for each of a video's K sequences: its last."""
        place = Place.of(tokens_BKL, self.grounder.first_time)
        return self._at(Place(*(part[..., -1] for part in place)))

    def _at(self, place: Place) -> Cues:
        grounder, (start, end) = self.grounder, place.cells
        means_BLW = grounder.dropout(span_means(self.cells_BCW, start, end))
        first, last = self.entries_BM2[:, None].unbind(3)
        gaps_BLM = torch.maximum(start[..., None] - last, first - end[..., None]).clamp(min=0)
        videos = torch.arange(len(start), device=start.device)[:, None]
        return Cues(
            before=grounder.gains[0] * grounder.to_input(means_BLW),
            after=grounder.gains[1] * grounder.to_output(means_BLW),
            focus=-2 * (gaps_BLM / (_FOCUS * self.cells_BCW.shape[1])).log1p(),
            pointer=self.pointer_B2NV[videos, place.is_open.long(), place.last],
        )


def pointed(logits: Tensor, pointer: Tensor) -> Tensor:
    """Logits (..., V) in which T5 says when a caption ends, and `pointer` what comes then."""
    bins = pointer.shape[-1] - 1
    words, times = logits[..., :-bins], logits[..., -bins:]
    ending = torch.logaddexp(times.logsumexp(dim=-1), words[..., EOS])[..., None] + pointer
    parts = [words[..., :EOS], ending[..., -1:], words[..., EOS + 1 :], ending[..., :-1]]
    return torch.cat(parts, dim=-1)


class Grounder(nn.Module):
    gains: Tensor

    def __init__(self, settings: Grounding, vocabulary: Vocabulary, features: int, t5: Any) -> None:
        super().__init__()
        self._settings, text = settings, t5.config.d_model
        # T5's embeddings are large. What joins them must be too, and what they multiply must not.
        inputs, outputs = (
            t.weight.detach().square().mean().sqrt() for t in (t5.shared, t5.lm_head)
        )
        outputs = outputs * (1 if t5.config.scale_decoder_outputs else text**0.5)
        self.register_buffer("gains", torch.stack([_INPUT_SHARE * inputs, 1 / outputs]))
        self.first_time, self._cells = vocabulary.first_time, vocabulary.time_bins - 1
        width = settings.width
        self.from_features = nn.Linear(features, width)
        self.from_speech = nn.Linear(text, width, bias=False)
        self.from_position = nn.Linear(POSITION_WAVES, width)
        self.blocks = nn.ModuleList(
            DilatedBlock(width, layer, settings.dropout) for layer in range(settings.layers)
        )
        self.norm, self.dropout = nn.LayerNorm(width), Dropout(settings.dropout)
        self.edges = nn.Linear(2 * width, 2)
        self.runs = nn.Linear(width, 2)
        self.keys = nn.Linear(width, _KEY_WIDTH)
        self.distances = nn.Linear(2 * width, 2 * _DISTANCE_KNOTS + 2)
        nn.init.zeros_(self.distances.weight)
        self.to_input = nn.Linear(3 * width, text)
        self.to_output = nn.Linear(3 * width, text)
        nn.init.zeros_(self.to_output.weight)

    def forward(
        self, frames_BTF: Tensor, counts_B: Tensor, speech_BS: Tensor, heard_BSD: Tensor, seen: int
    ) -> Guide:
        """The memory has `seen` entries before the speech, of which the frames come first."""
        cells, device = self._cells, frames_BTF.device
        edges = torch.arange(cells + 1, device=device) * counts_B[:, None] / cells
        seen_BCF = span_means(frames_BTF, edges[:, :-1], edges[:, 1:])
        seen_BCF = F.rms_norm(seen_BCF, seen_BCF.shape[-1:], eps=1e-12)
        seen_BCF = drop_channels(seen_BCF, self._settings.dropout if self.training else 0.0)

        lines = Place.of(speech_BS, self.first_time).cells
        is_word_BS = (speech_BS != PAD) & (speech_BS != EOS) & (speech_BS < self.first_time)
        shares_BSC = F.normalize(frame_overlaps(*lines, cells), p=1, dim=2) * is_word_BS[..., None]
        spoken_BCD = shares_BSC.mT @ heard_BSD / (1 + shares_BSC.sum(dim=1)[..., None]).sqrt()

        content_BCW = self.from_features(seen_BCF) + self.from_speech(_SPEECH_GAIN * spoken_BCD)
        middles = (torch.arange(cells, device=device) + 0.5) / cells
        states_BCW = content_BCW + self.from_position(position_waves(middles))
        for block in self.blocks:
            states_BCW = block(states_BCW)
        states_BCW = self.norm(states_BCW)
        whole_BCW = states_BCW.mean(dim=1, keepdim=True).expand_as(states_BCW)

        starts_BT = torch.arange(seen, device=device) * cells / counts_B[:, None]
        own_BT2 = torch.stack([starts_BT, starts_BT + (cells / counts_B)[:, None]], dim=2)
        # Retrieved captions and padding belong to no time.
        whole = torch.arange(2.0, device=device) * cells
        own_BT2 = torch.where(starts_BT[..., None] < cells - 1e-3, own_BT2, whole)
        spoken_BS2 = torch.where((speech_BS == EOS)[..., None], whole, torch.stack(lines, dim=2))
        return Guide(
            self,
            torch.cat([content_BCW, states_BCW, whole_BCW], dim=2).float(),
            self._pointer(states_BCW),
            torch.cat([own_BT2, spoken_BS2], dim=1),
        )

    def _pointer(self, states_BCW: Tensor) -> Tensor:
        """A bin's score depends on the cells beside it, its distance, and the cells on the way."""
        padded = F.pad(states_BCW, (0, 0, 1, 1))
        sides_BNW = torch.cat([padded[:, :-1], padded[:, 1:]], dim=2)
        edges_B2N = self.edges(sides_BNW).float().mT
        bins = torch.arange(self._cells + 1, device=states_BCW.device)
        gaps_NN = bins - bins[:, None]

        through_B2N = F.pad(0.3 * self.runs(states_BCW).float().mT.cumsum(dim=2), (1, 0))
        runs_B2NN = (through_B2N[:, :, None] - through_B2N[..., None]) * (gaps_NN > 0)
        # Unit vectors add up to their number only where the cells are alike.
        keys_BNK = F.pad(F.normalize(self.keys(states_BCW).float(), dim=2).cumsum(1), (0, 0, 1, 0))
        alike_BNN = torch.cdist(keys_BNK, keys_BNK) - 0.8 * gaps_NN

        knots = self.distances(sides_BNW).float()
        stop_BN, backward_BN1 = knots[..., -1], knots[..., -2:-1]
        place = (1 + gaps_NN.abs()).log2().clamp(max=_DISTANCE_KNOTS - 1.001)
        # Each knot's tent, so that distances between two knots blend them.
        index = torch.arange(_DISTANCE_KNOTS, device=bins.device)
        tents_NNK = (1 - (place[..., None] - index).abs()).clamp(min=0)
        by_knot_BN2K = knots[..., :-2].unflatten(2, (2, -1)) - math.log(2) * index
        distance_B2NN = torch.einsum("bnjk,nmk->bjnm", by_knot_BN2K, tents_NNK).float()

        starts, ends = (edges_B2N[:, :, None] + runs_B2NN + distance_B2NN).unbind(1)
        starts = starts + (backward_BN1 - 1) * (gaps_NN < 0)
        stop_BN = stop_BN + runs_B2NN[:, 0, :, -1] + distance_B2NN[:, 0, :, -1]
        ends = (ends + alike_BNN).masked_fill(gaps_NN < 0, _NEVER)
        rows = [torch.cat([starts, stop_BN[..., None]], dim=2), F.pad(ends, (0, 1), value=_NEVER)]
        return torch.stack(rows, dim=1).log_softmax(dim=3)
