"""The rules for framewise's `auto` settings. docs/auto.md gives their reasons."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from densecue.families.sizing import Sizes, is_small, within

if TYPE_CHECKING:
    from densecue.data.profile import Profile


def size_from(profile: Profile, sizes: Sizes) -> None:
    seconds, events = profile.seconds, profile.event_seconds
    fine_enough = min(events.p10 / 2, events.median / 8)
    # Frames finer than the features tell nothing more. Speech alone has no rate of its own.
    of_features = seconds.median / profile.feature_rows.median if profile.has_features else 0
    step = float(f"{max(fine_enough, of_features, seconds.median / 256):.2g}")
    step = sizes.set("prepare.seconds_per_frame", step)
    most = sizes.set("prepare.max_frames", within(seconds.p90 / step, 32, 512, 8))
    sizes.set("prepare.min_frames", min(32, most))
    sizes.set("model.layers", within(math.log2(max(events.median / step, 1)) + 0.5, 3, 6))
    sizes.set("model.width", 128 if is_small(profile) else 192)
    sizes.set("train.batch_size", within(48 * profile.videos / profile.events, 4, 32, 4))
    sizes.epochs(profile, steps=(150, 650), fewest=4, most=60)
    # The model is too sure of captions that it has seen once.
    sizes.set("decoding.temperature", round(2 - profile.recurring_share, 1))
    sizes.priors(profile, caption_prior=0.5)
