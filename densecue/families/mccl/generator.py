"""From frames to event queries, each with a span and a confidence.

A span is a centre and a length, as shares of the video, unless a name says otherwise.

Shapes: B videos, T frames, F feature width, S positions of all levels, N queries, G true events
(padded), D width.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from densecue.families.layers import DilatedBlock, frame_overlaps
from densecue.families.mccl.encoder import DeformableLayer, Pyramid, QueryAttention, sine_code
from densecue.families.mccl.settings import Model
from densecue.families.network import xavier_linear

_PROPOSER_LAYERS = 4
_INITIAL_REACH_LOGIT = -2.5
_CONFIDENCE_PRIOR = 0.01
_INITIAL_LENGTH_LOGIT = -2.0


def centre_length_to_start_end(spans: Tensor) -> Tensor:
    centre, length = spans.unbind(-1)
    return torch.stack([centre - length / 2, centre + length / 2], dim=-1)


def start_end_to_centre_length(spans: Tensor) -> Tensor:
    start, end = spans.unbind(-1)
    return torch.stack([(start + end) / 2, (end - start).abs()], dim=-1)


def giou_of_centre_length(first: Tensor, second: Tensor) -> Tensor:
    """Generalised IoU, broadcast over all axes but the last."""
    start_1, end_1 = centre_length_to_start_end(first).unbind(-1)
    start_2, end_2 = centre_length_to_start_end(second).unbind(-1)
    overlap = (torch.minimum(end_1, end_2) - torch.maximum(start_1, start_2)).clamp(min=0)
    union = (first[..., 1] + second[..., 1] - overlap).clamp(min=1e-8)
    hull = (torch.maximum(end_1, end_2) - torch.minimum(start_1, start_2)).clamp(min=1e-8)
    return overlap / union - (hull - union) / hull


@dataclass(frozen=True)
class FrameProposals:
    states: Tensor
    """(B, T, D)."""
    spans: Tensor
    """(B, T, 2): centre and length."""
    quality: Tensor
    """(B, T): logits of the span's IoU with the frame's event."""


class Proposer(nn.Module):
    """For `model.two_stage`: every frame proposes the event around it, and so is an example."""

    def __init__(self, settings: Model) -> None:
        super().__init__()
        layers = range(_PROPOSER_LAYERS)
        blocks = (DilatedBlock(settings.width, layer, settings.dropout) for layer in layers)
        self.blocks = nn.Sequential(*blocks, nn.LayerNorm(settings.width))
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


@dataclass(frozen=True)
class Proposals:
    spans: Tensor
    """(B, N, 2): centre and length."""
    confidence: Tensor
    """(B, N) logits."""
    count: Tensor
    """(B, largest count + 1) logits."""

    @classmethod
    def stacked(cls, layers: "list[Proposals]") -> "Proposals":
        """With a first axis for the decoder layers."""
        return cls(
            torch.stack([layer.spans for layer in layers]),
            torch.stack([layer.confidence for layer in layers]),
            torch.stack([layer.count for layer in layers]),
        )


@dataclass(frozen=True)
class LayerOutput:
    queries: Tensor
    """(B, N, D)."""
    reference: Tensor
    """(B, N, 1 or 2): where the layer looked, and where the descriptor will."""
    proposals: Proposals | None
    """None when the segments were given."""
    caption_queries: Tensor | None = None
    """(B, N, D), for the descriptor to read instead of `queries`."""
    by_frame: FrameProposals | None = None
    """What the queries started from, in a two-stage model."""


class Localiser(nn.Module):
    """One decoder layer's localiser and counter."""

    def __init__(self, settings: Model, is_first: bool) -> None:
        super().__init__()
        width = settings.width
        last = nn.Linear(width, 2)
        nn.init.zeros_(last.weight)
        last.bias = nn.Parameter(torch.tensor([0.0, _INITIAL_LENGTH_LOGIT if is_first else 0.0]))
        self.change = nn.Sequential(
            nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), last
        )
        self.confidence = nn.Linear(width, 1)
        nn.init.constant_(self.confidence.bias, -math.log(1 / _CONFIDENCE_PRIOR - 1))
        self.counter = nn.Linear(width, settings.max_events + 1)

    def forward(self, queries: Tensor, reference: Tensor) -> Proposals:
        # A centre alone leaves the length to the localiser.
        logits = F.pad(reference.logit(eps=1e-5), (0, 2 - reference.shape[-1]))
        return Proposals(
            spans=(logits + self.change(queries).float()).sigmoid(),
            confidence=self.confidence(queries).float().squeeze(-1),
            count=self.counter(queries.amax(dim=1)).float(),
        )


class Generator(nn.Module):
    def __init__(self, feature_width: int, frames: int, settings: Model) -> None:
        super().__init__()
        self._width = width = settings.width
        layers = range(settings.decoder_layers)
        self.pyramid = Pyramid(feature_width, frames, settings)
        self.encoder = nn.ModuleList(
            DeformableLayer(settings) for _ in range(settings.encoder_layers)
        )
        self.among_queries = nn.ModuleList(QueryAttention(settings) for _ in layers)
        self.decoder = nn.ModuleList(DeformableLayer(settings) for _ in layers)
        self._frames, self._queries = frames, settings.queries
        self.proposer = Proposer(settings) if settings.two_stage else None
        if settings.true_segments or settings.two_stage:
            self.segment_queries = nn.Sequential(
                nn.Linear(width, 2 * width), nn.LayerNorm(2 * width)
            )
        else:
            self.queries = nn.Parameter(torch.randn(settings.queries, 2 * width))
            self.first_centre = xavier_linear(width, 1)
        if not settings.true_segments:
            self.localisers = nn.ModuleList(
                Localiser(settings, layer == 0 and not settings.two_stage) for layer in layers
            )
        self.caption_queries = None
        if settings.caption_queries:
            self.caption_queries = nn.Parameter(torch.randn(settings.queries, 2 * width))

    def encode(self, frames: Tensor, duration: Tensor) -> Tensor:
        """The memory (B, S, D) of frames (B, T, F)."""
        memory, position = self.pyramid(frames, duration)
        own_centre = self.pyramid.centres[None, :, None]
        for layer in self.encoder:
            memory = layer(memory, position, own_centre, memory, self.pyramid.levels)
        return memory

    def decode(
        self, memory: Tensor, segments: Tensor | None = None, padding: Tensor | None = None
    ) -> list[LayerOutput]:
        """Find events, or make one query for each of the given `segments` (B, N, 2)."""
        by_frame, are_learned = None, segments is None and self.proposer is None
        if segments is not None:
            reference = segments
            position, queries = self._queries_at(reference)
        elif self.proposer is not None:
            by_frame = self.proposer(memory[:, : self._frames])
            chosen = best_frames(by_frame, self._queries)[..., None]
            reference = by_frame.spans.detach().take_along_dim(chosen, dim=1).clamp(0, 1)
            position, queries = self._queries_at(reference)
            queries = queries + by_frame.states.take_along_dim(chosen, dim=1)
        else:
            position, queries = self.queries.expand(len(memory), -1, -1).chunk(2, dim=-1)
            reference = self.first_centre(position).float().sigmoid()

        def through(layer: int, queries: Tensor, position: Tensor, reference: Tensor) -> Tensor:
            if layer == 0 and are_learned and not self.training:
                # The learned queries have seen no video yet, and so are the same for all.
                queries = self.among_queries[0](queries[:1], position[:1], None).expand_as(queries)
            else:
                queries = self.among_queries[layer](queries, position, padding)
            return self.decoder[layer](queries, position, reference, memory, self.pyramid.levels)

        outputs, for_captions = [], None
        if self.caption_queries is not None:
            own_place, for_captions = self.caption_queries.expand(len(memory), -1, -1).chunk(2, -1)
        for layer in range(len(self.decoder)):
            queries = through(layer, queries, position, reference)
            if for_captions is not None:
                for_captions = through(layer, for_captions, own_place, reference)
            proposals = self.localisers[layer](queries, reference) if segments is None else None
            outputs.append(LayerOutput(queries, reference, proposals, for_captions, by_frame))
            if proposals is not None:
                reference = proposals.spans.detach()
        return outputs

    def _queries_at(self, spans: Tensor) -> tuple[Tensor, ...]:
        """The position and content of a query for each span (B, N, 2)."""
        codes = sine_code(spans, self._width // 2).flatten(-2)
        return self.segment_queries(codes).chunk(2, dim=-1)
