"""The framewise network.

Shapes: B videos, T frames (padded), G true events (padded), D width.
"""

import math
from collections.abc import Callable
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from densecue.families.consensus import consensus
from densecue.families.framewise.decoding import (
    CaptionBank,
    FrameCandidates,
    Negatives,
    WordScorer,
    heard_words,
    thinned,
)
from densecue.families.framewise.encoder import Anchors, Boundaries, Encoder, boundary_targets
from densecue.families.framewise.preparer import Assets
from densecue.families.framewise.settings import FramewiseRecipe, Model
from densecue.families.layers import frame_overlaps
from densecue.families.network import Batch, Compiler, LossTerm, Network, bucketed, on_host
from densecue.schema import Event

# Products of smaller probabilities would be denormal numbers, which are slow.
_SMALLEST_LOG_PROBABILITY = -30
_BY_EVENT = ("spans", "caption_ids", "caption_words", "caption_weights")
# For each array that a batch pads, the smallest bucket of each axis after the videos'.
_SMALLEST_BUCKETS = {
    "frames": (32,),
    "speech_frames": (32,),
    "speech": (256,),
    "speech_times": (256,),
    "spans": (8,),
    "caption_ids": (8,),
    "caption_words": (8, 32),
    "caption_weights": (8, 32),
}


class Member(nn.Module):
    """One whole model. Several train side by side, and share only their batches."""

    def __init__(self, settings: Model, assets: Assets) -> None:
        super().__init__()
        self._events_per_video = assets.events_per_video
        self._length_weight = settings.length_weight
        self.encoder = Encoder(settings, assets)
        self.to_presence = nn.Linear(settings.width, 2)
        self.boundaries = Boundaries(settings.width, settings.likeness)
        self.scorer = WordScorer(settings, assets)
        for parameter in self.to_presence.parameters():
            nn.init.zeros_(parameter)

    def presence(self, states_BTD: Tensor, counts_B: Tensor) -> tuple[Tensor, Tensor]:
        """The log of the events expected in each frame, and the logit of lying in any; (B, T).

        An event is spread evenly over its frames, so their sum is the video's expected count.
        """
        density, inside = self.to_presence(states_BTD).float().unbind(2)
        even = (self._events_per_video / counts_B[:, None]).log()
        return even + density + F.logsigmoid(inside) + math.log(2), inside

    def span_votes(self, states_1TD: Tensor, video: Batch) -> Tensor:
        """(T, T): the events expected with each first and last frame, in one unpadded video."""
        frames = torch.arange(states_1TD.shape[1], device=states_1TD.device)
        edges = self.boundaries(states_1TD, video, frames[None])[:, 0]
        starts_TT, ends_TT = edges.clamp(min=_SMALLEST_LOG_PROBABILITY).exp()
        log_density_1T, inside_1T = self.presence(states_1TD, video["frame_count"])
        density_1T = log_density_1T.exp()
        if self._length_weight:
            # A frame of an event that lasts n frames stands for 1 / n of an event.
            by_length_1T = inside_1T.sigmoid() / ((ends_TT - starts_TT) @ frames.float() + 1)
            density_1T = density_1T.lerp(by_length_1T.float(), self._length_weight)
        return ((starts_TT.T * density_1T) @ ends_TT).triu()


class FramewiseNetwork(Network):
    OPTIONAL_PARTS: ClassVar[tuple[str, ...]] = ("from_speech", "from_encoded_speech", "echo")

    def __init__(self, recipe: FramewiseRecipe, assets: Assets) -> None:
        super().__init__()
        self._loss, self._assets = recipe.loss, assets
        self._decoding = recipe.decoding.at_defaults()
        self._members = [Member(recipe.model, assets) for _ in range(recipe.model.members)]
        self.members = nn.ModuleList(self._members)
        self.bank = CaptionBank(assets)
        self._compiled_sums: Callable[..., dict[str, Tensor]] | None = None

    def compile_step(self, compile: Compiler) -> None:
        self._compiled_sums = compile(self._sums)

    def loss_counts(self, batch: Batch) -> dict[str, float]:
        return _loss_counts(batch)

    def forward(self, batch: Batch) -> dict[str, LossTerm]:
        compiled = self._compiled_sums if self.training else None
        padded = bucketed(batch, _SMALLEST_BUCKETS) if compiled else batch
        negatives = [self.bank.draw(self._loss.rivals, bool(compiled)) for _ in self._members]
        anchors = Anchors.draw(padded, on_host(batch), self._loss.anchors, bool(compiled))
        sums = (compiled or self._sums)(padded, anchors, negatives)
        return {
            name: LossTerm(sums[name], count, getattr(self._loss, f"{name}_weight"))
            for name, count in _loss_counts(batch).items()
        }

    def _sums(self, batch: Batch, anchors: Anchors, drawn: list[Negatives]) -> dict[str, Tensor]:
        """Each term's mean over the members, each of which has its own negative samples."""
        counts_B, each, frames = batch["frame_count"], self._loss.anchors, batch["frames"].shape[1]
        edges = boundary_targets(anchors, counts_B, frames, self._loss.boundary_blur)
        true = {name: batch[name][anchors.event_rows] for name in _BY_EVENT}
        heard = heard_words(batch, anchors.rows[0], true["spans"], self._assets)
        by_member = []
        for member, negatives in zip(self._members, drawn, strict=True):
            encoded, states = member.encoder(batch)
            found = member.boundaries(states, batch, anchors.frames)
            boundaries_R = -(found * edges).sum(dim=3).mean(dim=0)[anchors.rows]
            pooled = member.scorer.pooled(encoded, anchors.parts, counts_B)[anchors.rows]
            captions_R = self.bank.losses(member.scorer(pooled, heard), true, negatives)
            sums = _presence_losses(*member.presence(states, counts_B), batch)
            sums["caption"] = (captions_R * anchors.is_real).sum() / each
            sums["boundary"] = (boundaries_R * anchors.is_real).sum() / each
            by_member.append(sums)
        return {n: torch.stack([sums[n] for sums in by_member]).mean() for n in by_member[0]}

    def predict(self, batch: Batch) -> list[list[Event]]:
        """This family has no search of its own: it is consensus decoding at its defaults."""
        return [consensus(video, self._decoding, None) for video in self.candidates(batch, 1)]

    def candidates(self, batch: Batch, samples: int) -> list[FrameCandidates]:
        """The distributions are known whole, so nothing is sampled."""
        found, host, assets = [], on_host(batch), self._assets
        for row, frames in enumerate(host["frame_count"].tolist()):
            video = {name: values[row : row + 1] for name, values in batch.items()}
            by_frame = video.keys() & {"frames", "speech_frames"}
            video |= {name: video[name][:, :frames] for name in by_frame}
            votes, readers = [], []
            for member in self._members:
                encoded, states = member.encoder(video)
                votes.append(member.span_votes(states, video))
                readers.append((member.scorer, encoded))
            spans = thinned(torch.stack(votes).mean(dim=0).double().cpu().numpy())
            video = {name: values for name, values in video.items() if name not in by_frame}
            duration = float(host["duration"][row])
            found.append(
                FrameCandidates(duration, *spans, assets.table, assets, self.bank, video, readers)
            )
        return found


def _loss_counts(batch: Batch) -> dict[str, float]:
    counts_B = on_host(batch)["event_count"]
    events, videos = float(counts_B.sum()), float(len(counts_B))
    return {"caption": events, "boundary": events, "density": events, "inside": videos}


def _presence_losses(log_density_BT: Tensor, inside_BT: Tensor, batch: Batch) -> dict[str, Tensor]:
    counts_B1 = batch["frame_count"][:, None]
    visible_BT = torch.arange(inside_BT.shape[1], device=inside_BT.device) < counts_B1
    starts, ends = (batch["spans"] * counts_B1[..., None]).unbind(2)
    overlaps_BGT = frame_overlaps(starts, ends, inside_BT.shape[1])
    true_density_BT = F.normalize(overlaps_BGT, p=1, dim=2).sum(dim=1)
    # Poisson's deviance, which is 0 at the truth.
    deviance_BT = (
        log_density_BT.exp()
        - true_density_BT * (1 + log_density_BT)
        + torch.xlogy(true_density_BT, true_density_BT)
    )
    wrong_BT = F.binary_cross_entropy_with_logits(
        inside_BT, overlaps_BGT.sum(dim=1).clamp(max=1), reduction="none"
    )
    return {
        "density": (deviance_BT * visible_BT).sum(),
        "inside": (wrong_BT * visible_BT / counts_B1).sum(),
    }
