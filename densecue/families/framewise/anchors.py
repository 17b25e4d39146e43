"""The frames at which a step examines each true event.

Shapes: B videos, G true events (padded), A anchors of a video (padded), R anchors of all videos.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from densecue.families.network import Batch, to_device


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
    """Each anchor's video and place (R,)."""
    event_rows: tuple[Tensor, Tensor]
    """Its video and event (R,)."""
    is_real: Tensor | None
    """(R,), where `rows` lists the padding too."""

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
        rows = (is_real | with_padding).nonzero()
        arrays = {"draws": draws, "videos": rows[0], "places": rows[1], "is_real": is_real[rows]}
        drawn = to_device({n: torch.tensor(array) for n, array in arrays.items()}, events.device)
        share, reach = drawn["draws"].unbind(2)
        times = torch.lerp(events[..., 0], events[..., 1], share)
        return cls(
            frames=times.long().minimum(counts_B1 - 1),
            events=events,
            parts=torch.lerp(times[..., None], events, reach[..., None]),
            rows=(drawn["videos"], drawn["places"]),
            event_rows=(drawn["videos"], drawn["places"] // each),
            is_real=drawn["is_real"] if with_padding else None,
        )

    def total(self, values_R: Tensor) -> Tensor:
        """The sum over the real anchors."""
        return (values_R if self.is_real is None else values_R * self.is_real).sum()
