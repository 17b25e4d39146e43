"""Framewise: a small convolutional network for which every frame is an example.

Each frame says how dense events are there, where its event starts and ends, and which training
caption fits it. It writes no new sentence.
"""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from densecue.families.framewise.settings import FramewiseRecipe, Preparation
from densecue.families.interface import Family, Limit, Preparer, Rows, Sizes, is_small, within

if TYPE_CHECKING:
    from densecue.data.profile import Profile
    from densecue.families.corpus import TrainingCorpus
    from densecue.families.network import Network


class Framewise(Family[FramewiseRecipe, Preparation]):
    recipe_type = FramewiseRecipe
    runs_per_gpu = 4
    limits: ClassVar[dict[str, Limit]] = {
        "events shorter than half a frame": Limit(
            "events", "Lower prepare.seconds_per_frame and raise prepare.max_frames"
        ),
    }

    def size(self, profile: Profile, sizes: Sizes) -> None:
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

    def fit_assets(self, settings: Preparation, corpus: TrainingCorpus, folder: Path) -> None:
        from densecue.families.framewise.preparer import fit_assets

        fit_assets(settings, corpus, folder)

    def preparer(self, settings: Preparation, assets: Path) -> Preparer:
        from densecue.families.framewise.preparer import Assets, FramewisePreparer

        return FramewisePreparer(settings, Assets(assets))

    def network(self, recipe: FramewiseRecipe, assets: Path, pretrained: bool) -> Network:
        from densecue.families.framewise.model import FramewiseNetwork
        from densecue.families.framewise.preparer import Assets

        return FramewiseNetwork(recipe, Assets(assets))

    def labelled_rows(self, assets: Path) -> dict[str, Rows]:
        from densecue.families.framewise.preparer import Assets

        return {"words": Rows(Assets(assets).words, ("words.weight", "from_speech.weight"))}


FAMILY = Framewise()
