"""MCCL: PDVC with retrieved captions, frame-level concepts and cyclic matching.

Xie et al., "Exploring Temporal Event Cues for Dense Video Captioning in Cyclic Co-learning".
Equation numbers in this package are the paper's.
"""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from densecue.families.interface import Family, Limit, Preparer, Rows
from densecue.families.mccl.settings import McclRecipe, Preparation
from densecue.families.mccl.sizes import size_from

if TYPE_CHECKING:
    from densecue.data.profile import Profile
    from densecue.families.corpus import TrainingCorpus
    from densecue.families.network import Network
    from densecue.families.panels import Explainer
    from densecue.families.sizing import Sizes


class Mccl(Family[McclRecipe, Preparation]):
    recipe_type = McclRecipe
    runs_per_gpu = 2
    limits: ClassVar[dict[str, Limit]] = {
        "events unmatched for lack of model.queries": Limit("events", "Raise model.queries"),
        "videos whose event count is capped at model.max_events": Limit(
            "videos", "Raise model.max_events"
        ),
        "captions cut to prepare.max_words": Limit("events", "Raise prepare.max_words"),
        "words too rare for the vocabulary": Limit("words", "Lower prepare.min_word_count"),
    }
    searched_arrays = ("retrieved", "concepts")

    def size(self, profile: Profile, sizes: Sizes) -> None:
        size_from(profile, sizes)

    def fit_assets(self, settings: Preparation, corpus: TrainingCorpus, folder: Path) -> None:
        from densecue.families.mccl.assets import fit_assets

        fit_assets(settings, corpus, folder)

    def preparer(self, settings: Preparation, assets: Path) -> Preparer:
        from densecue.families.mccl.assets import Assets
        from densecue.families.mccl.preparer import McclPreparer

        return McclPreparer(settings, Assets(assets))

    def runs_text_encoder(self, settings: Preparation, corpus: TrainingCorpus) -> bool:
        if settings.embed_captions and corpus.runs_text_encoder():
            return True
        return settings.retrieval.enabled and corpus.runs_text_encoder(settings.retrieval.store)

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

    def labelled_rows(self, assets: Path) -> dict[str, Rows]:
        from densecue.families.mccl.assets import Assets

        own = Assets(assets)
        words = ("embedding.weight", "output.weight", "output.bias")
        concepts = ("classifier.weight", "classifier.bias", "embeddings")
        return {
            "words": Rows(own.vocabulary.words, tuple(f"descriptor.{name}" for name in words)),
            "concepts": Rows(own.concepts, tuple(f"detector.{name}" for name in concepts)),
        }

    def outside_files(self, settings: Preparation) -> list[Path]:
        return settings.retrieval.store.files if settings.retrieval.enabled else []


FAMILY = Mccl()
