"""The framewise network.

Shapes: B videos, T frames (padded), G true events (padded), D width.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from densecue.config.decoding import Decoding
from densecue.decoding.consensus import consensus
from densecue.families.framewise.anchors import Anchors
from densecue.families.framewise.assets import Assets
from densecue.families.framewise.boundaries import Boundaries, boundary_targets
from densecue.families.framewise.candidates import FrameCandidates, thinned
from densecue.families.framewise.captions import CaptionBank, WordScorer, heard_words
from densecue.families.framewise.encoder import Encoder, visible_frames
from densecue.families.framewise.settings import FramewiseRecipe, Model
from densecue.families.network import Batch, Compiler, LossTerm, Network
from densecue.families.spans import frame_overlaps
from densecue.schema import Event

# Products of smaller probabilities would be denormal numbers, which are slow.
_SMALLEST_LOG_PROBABILITY = -30


class Member(nn.Module):
    """One whole model. Several train side by side, and share only their batches."""

    def __init__(self, settings: Model, assets: Assets) -> None:
        super().__init__()
        self._events_per_video = assets.events_per_video
        self.encoder = Encoder(settings, assets)
        self.to_presence = nn.Linear(settings.width, 2)
        self.boundaries = Boundaries(settings.width)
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

    def span_votes(self, states_1TD: Tensor, count: Tensor) -> Tensor:
        """(T, T): the events expected with each first and last frame, in one unpadded video."""
        frames = torch.arange(states_1TD.shape[1], device=states_1TD.device)
        edges = self.boundaries(states_1TD, count, frames[None])[:, 0]
        starts_TT, ends_TT = edges.clamp(min=_SMALLEST_LOG_PROBABILITY).exp()
        density_1T = self.presence(states_1TD, count)[0].exp()
        return ((starts_TT.T * density_1T) @ ends_TT).triu()


class FramewiseNetwork(Network):
    def __init__(self, recipe: FramewiseRecipe, assets: Assets) -> None:
        super().__init__()
        self._loss, self._assets = recipe.loss, assets
        self._members = [Member(recipe.model, assets) for _ in range(recipe.model.members)]
        self.members = nn.ModuleList(self._members)
        self.bank = CaptionBank(assets)

    def compile_step(self, compile: Compiler) -> None:
        for member in self._members:
            member.encoder.forward = compile(member.encoder.forward)

    def loss_counts(self, batch: Batch) -> dict[str, float]:
        events, videos = float(batch["event_count"].sum()), float(len(batch["event_count"]))
        return {"caption": events, "boundary": events, "density": events, "inside": videos}

    def forward(self, batch: Batch) -> dict[str, LossTerm]:
        counts_B, each, frames = batch["frame_count"], self._loss.anchors, batch["frames"].shape[1]
        anchors = Anchors.draw(batch, each)
        edges = boundary_targets(anchors, counts_B, frames, self._loss.boundary_blur)
        true = {
            n: batch[n][anchors.event_rows]
            for n in ("caption_ids", "caption_words", "caption_weights")
        }
        heard = heard_words(
            batch, anchors.rows[0], batch["spans"][anchors.event_rows], self._assets
        )
        by_member = []
        for member in self._members:
            encoded, states = member.encoder(batch)
            found = member.boundaries(states, counts_B, anchors.frames)
            pooled = member.scorer.pooled(encoded, anchors.parts, counts_B)[anchors.rows]
            captions = self.bank.losses(member.scorer(pooled, heard), true, self._loss.rivals)
            by_member.append(
                {
                    "caption": captions.sum() / each,
                    "boundary": -(found * edges).sum(dim=3).mean(dim=0)[anchors.rows].sum() / each,
                    **_presence_losses(*member.presence(states, counts_B), batch),
                }
            )
        return {
            name: LossTerm(
                torch.stack([sums[name] for sums in by_member]).mean(),
                count,
                getattr(self._loss, f"{name}_weight"),
            )
            for name, count in self.loss_counts(batch).items()
        }

    def predict(self, batch: Batch) -> list[list[Event]]:
        """This family has no search of its own: it is consensus decoding at its defaults."""
        return [consensus(video, Decoding(), None) for video in self.candidates(batch, 1)]

    def candidates(self, batch: Batch, samples: int) -> list[FrameCandidates]:
        """The distributions are known whole, so nothing is sampled."""
        found = []
        for row, frames in enumerate(batch["frame_count"].tolist()):
            video = {name: values[row : row + 1] for name, values in batch.items()}
            video["frames"] = video["frames"][:, :frames]
            votes, readers = [], []
            for member in self._members:
                encoded, states = member.encoder(video)
                votes.append(member.span_votes(states, video["frame_count"]))
                readers.append((member.scorer, encoded))
            spans = thinned(torch.stack(votes).mean(dim=0).double().cpu().numpy())
            del video["frames"]
            duration = float(video["duration"])
            found.append(FrameCandidates(duration, *spans, self._assets, self.bank, video, readers))
        return found


def _presence_losses(log_density_BT: Tensor, inside_BT: Tensor, batch: Batch) -> dict[str, Tensor]:
    counts_B1, visible_BT = batch["frame_count"][:, None], visible_frames(batch)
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
