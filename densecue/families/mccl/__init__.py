"""MCCL: PDVC with retrieved captions, frame-level concepts and cyclic matching.

Xie et al., "Exploring Temporal Event Cues for Dense Video Captioning in Cyclic Co-learning".
Equation numbers in this package are the paper's.
"""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from densecue.errors import InputError
from densecue.families.interface import Family, Preparer
from densecue.families.mccl.settings import McclRecipe, Preparation

if TYPE_CHECKING:
    from densecue.families.corpus import TrainingCorpus
    from densecue.families.network import Network
    from densecue.families.panels import Explainer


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

    def explainer(self, settings: Preparation, assets: Path, network: Network) -> Explainer:
        from densecue.families.mccl.assets import Assets
        from densecue.families.mccl.explain import explain
        from densecue.families.mccl.model import McclNetwork

        assert isinstance(network, McclNetwork)
        return partial(explain, settings, Assets(assets), network)

    def check_start(self, assets: Path, earlier_assets: Path) -> None:
        from densecue.families.mccl.assets import Assets

        own, earlier = Assets(assets), Assets(earlier_assets)
        if (own.vocabulary.words, own.concepts) != (earlier.vocabulary.words, earlier.concepts):
            raise InputError(
                f"the model in {earlier_assets.parent} has another vocabulary or other concepts. "
                "MCCL can start only from a model with the same training captions and `prepare`."
            )

    def outside_files(self, settings: Preparation) -> list[Path]:
        return settings.retrieval.store.files if settings.retrieval.enabled else []


FAMILY = Mccl()
