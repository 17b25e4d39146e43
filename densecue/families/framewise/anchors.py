"""The frames at which a step examines each true event.

Shapes: B videos, G true events (padded), A anchors of a video (padded), R anchors of all videos.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from densecue.families.network import Batch


@dataclass(frozen=True)
class Anchors:
    """Times are in frames."""

    frames: Tensor
    """(B, A)."""
    events: Tensor
    """(B, A, 2): the span of each anchor's event."""
    parts: Tensor
    """(B, A, 2): a random part of that span around the anchor, from which to tell its caption."""
    rows: tuple[Tensor, Tensor]
    """Each real anchor's video and place (R,)."""
    event_rows: tuple[Tensor, Tensor]
    """Its video and event (R,)."""

    @classmethod
    def draw(cls, batch: Batch, each: int) -> "Anchors":
        counts_B1, device = batch["frame_count"][:, None], batch["spans"].device
        events = (batch["spans"] * counts_B1[..., None]).repeat_interleave(each, dim=1)
        draws = np.zeros((*events.shape[:2], 2), np.float32)
        is_real = np.zeros(events.shape[:2], bool)
        videos = zip(batch["seed"].tolist(), batch["event_count"].tolist(), strict=True)
        for video, (seed, count) in enumerate(videos):
            draws[video, : count * each] = np.random.default_rng(seed).random((count * each, 2))
            is_real[video, : count * each] = True
        video_R, place_R = (torch.from_numpy(index).to(device) for index in is_real.nonzero())
        share, reach = torch.from_numpy(draws).to(device).unbind(2)
        times = torch.lerp(events[..., 0], events[..., 1], share)
        return cls(
            frames=times.long().minimum(counts_B1 - 1),
            events=events,
            parts=torch.lerp(times[..., None], events, reach[..., None]),
            rows=(video_R, place_R),
            event_rows=(video_R, place_R // each),
        )
