"""The rules for MCCL's `auto` settings. docs/auto.md gives their reasons."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from densecue.families.sizing import Sizes, frames_for_events, within

if TYPE_CHECKING:
    from densecue.data.profile import Profile

# The transformer's and the descriptor's, below each number of events.
_WIDTHS = ((5000, (64, 192)), (20_000, (128, 256)), (math.inf, (256, 512)))


def size_from(profile: Profile, sizes: Sizes) -> None:
    frames = sizes.set("prepare.frames", frames_for_events(profile))
    mean_events = profile.events / profile.videos
    sizes.set("prepare.retrieval.chunks", min(within(1.5 * mean_events, 8, 40), frames))
    sizes.set("prepare.concepts.count", within(profile.distinct_words / 4, 20, 500, 10))
    sizes.set("prepare.min_word_count", 1 if profile.distinct_words < 2000 else 2)
    sizes.set("prepare.max_words", within(profile.words_per_caption.p99 + 2, 8, 256))
    most = sizes.set("model.max_events", within(profile.events_per_video.p99, 2, 200))
    sizes.set("model.queries", within(1.25 * most, 10, 256))
    # A step's cost grows with the square of the widths, so they rise in two stages.
    width, descriptor_width = next(own for most, own in _WIDTHS if profile.events < most)
    width = sizes.set("model.width", width)
    sizes.set("model.feedforward", 2 * width)
    sizes.set("model.descriptor_width", descriptor_width)
    sizes.set("train.batch_size", within(48 / mean_events, 4, 32, 4))
    sizes.epochs(profile, steps=(200, 650), fewest=8, most=100)
    sizes.priors(profile, caption_prior=0.8)
