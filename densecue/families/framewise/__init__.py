"""Framewise: a small convolutional network for which every frame is an example.

Each frame says how dense events are there, where its event starts and ends, and which training
caption fits it. It writes no new sentence.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from densecue.families.framewise.settings import FramewiseRecipe, Preparation
from densecue.families.framewise.sizes import size_from
from densecue.families.interface import Family, Limit, Preparer, Rows

if TYPE_CHECKING:
    from densecue.data.profile import Profile
    from densecue.families.corpus import TrainingCorpus
    from densecue.families.network import Network
    from densecue.families.sizing import Sizes


class Framewise(Family[FramewiseRecipe, Preparation]):
    recipe_type = FramewiseRecipe
    runs_per_gpu = 4
    limits: ClassVar[dict[str, Limit]] = {
        "events shorter than half a frame": Limit(
            "events", "Lower prepare.seconds_per_frame and raise prepare.max_frames"
        ),
    }

    def size(self, profile: Profile, sizes: Sizes) -> None:
        size_from(profile, sizes)

    def fit_assets(self, settings: Preparation, corpus: TrainingCorpus, folder: Path) -> None:
        from densecue.families.framewise.assets import fit_assets

        fit_assets(settings, corpus, folder)

    def preparer(self, settings: Preparation, assets: Path) -> Preparer:
        from densecue.families.framewise.assets import Assets
        from densecue.families.framewise.preparer import FramewisePreparer

        return FramewisePreparer(settings, Assets(assets))

    def network(self, recipe: FramewiseRecipe, assets: Path, pretrained: bool) -> Network:
        from densecue.families.framewise.assets import Assets
        from densecue.families.framewise.model import FramewiseNetwork

        return FramewiseNetwork(recipe, Assets(assets))

    def labelled_rows(self, assets: Path) -> dict[str, Rows]:
        from densecue.families.framewise.assets import Assets

        return {"words": Rows(Assets(assets).words, ("words.weight", "from_speech.weight"))}


FAMILY = Framewise()
