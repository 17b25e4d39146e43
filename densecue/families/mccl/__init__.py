"""MCCL: PDVC with retrieved captions, frame-level concepts and cyclic matching (Xie et al.).

Xie et al., "Exploring Temporal Event Cues for Dense Video Captioning in Cyclic Co-learning".
Equation numbers in this package are the paper's.
"""

from __future__ import annotations

import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from densecue.families.interface import Family, Limit, Rows, Sizes, frames_for_events, within
from densecue.families.mccl.settings import McclRecipe, Preparation

if TYPE_CHECKING:
    from densecue.data.profile import Profile
    from densecue.families.corpus import TrainingCorpus
    from densecue.families.interface import Explainer, Preparer
    from densecue.families.network import Network


# The widths of the transformer and of the descriptor, below each number of events.
_WIDTHS = ((5000, (64, 192)), (20_000, (128, 256)), (math.inf, (256, 512)))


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

    def fit_assets(self, settings: Preparation, corpus: TrainingCorpus, folder: Path) -> None:
        from densecue.families.mccl.preparer import fit_assets

        fit_assets(settings, corpus, folder)

    def preparer(self, settings: Preparation, assets: Path) -> Preparer:
        from densecue.families.mccl.preparer import Assets, McclPreparer

        return McclPreparer(settings, Assets(assets))

    def runs_text_encoder(self, settings: Preparation, corpus: TrainingCorpus) -> bool:
        if settings.embed_captions and corpus.runs_text_encoder():
            return True
        return settings.retrieval.enabled and corpus.runs_text_encoder(settings.retrieval.store)

    def network(self, recipe: McclRecipe, assets: Path, pretrained: bool) -> Network:
        from densecue.families.mccl.model import McclNetwork
        from densecue.families.mccl.preparer import Assets

        return McclNetwork(recipe, Assets(assets))

    def explainer(self, settings: Preparation, assets: Path, network: Network) -> Explainer:
        from densecue.families.mccl.model import McclNetwork, explain
        from densecue.families.mccl.preparer import Assets, McclPreparer

        assert isinstance(network, McclNetwork)
        return partial(explain, McclPreparer(settings, Assets(assets)), network)

    def labelled_rows(self, assets: Path) -> dict[str, Rows]:
        from densecue.families.mccl.preparer import Assets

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
