"""MCCL: PDVC with retrieved captions, frame-level concepts and cyclic matching.

Xie et al., "Exploring Temporal Event Cues for Dense Video Captioning in Cyclic Co-learning".
Equation numbers in this package are the paper's.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from densecue.families.interface import Family, Preparer
from densecue.families.mccl.settings import McclRecipe, Preparation

if TYPE_CHECKING:
    from densecue.families.corpus import TrainingCorpus
    from densecue.families.network import Network


class Mccl(Family[McclRecipe, Preparation]):
    recipe_type = McclRecipe
    preparation_version = 1

    def fit_assets(self, settings: Preparation, corpus: TrainingCorpus, folder: Path) -> None:
        from densecue.families.mccl.assets import fit_assets

        fit_assets(settings, corpus, folder)

    def preparer(self, settings: Preparation, assets: Path) -> Preparer:
        from densecue.families.mccl.assets import Assets
        from densecue.families.mccl.preparer import McclPreparer

        return McclPreparer(settings, Assets(assets))

    def network(self, recipe: McclRecipe, assets: Path, pretrained: bool) -> Network:
        from densecue.families.mccl.assets import Assets
        from densecue.families.mccl.model import McclNetwork

        return McclNetwork(recipe, Assets(assets))

    def outside_files(self, settings: Preparation) -> list[Path]:
        return settings.retrieval.store.files if settings.retrieval.enabled else []


FAMILY = Mccl()
