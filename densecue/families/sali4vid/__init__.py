"""Sali4Vid (Jeon et al., 2025): Vid2Seq with saliency reweighting and adaptive retrieval."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from densecue.families.interface import Family, Limit, Preparer, Rows
from densecue.families.sali4vid.settings import Preparation, Sali4VidRecipe
from densecue.families.sali4vid.sizes import size_from

if TYPE_CHECKING:
    from collections.abc import Callable

    from densecue.data.profile import Profile
    from densecue.families.corpus import TrainingCorpus
    from densecue.families.interface import Example
    from densecue.families.network import Network
    from densecue.families.panels import Explainer
    from densecue.families.sizing import Sizes


class Sali4VidFamily(Family[Sali4VidRecipe, Preparation]):
    recipe_type = Sali4VidRecipe
    limits: ClassVar[dict[str, Limit]] = {
        "events that start and end in one time bin": Limit(
            "events", "Raise prepare.text.time_bins"
        ),
        "events cut from the targets": Limit("events", "Raise prepare.max_target_tokens"),
    }
    searched_arrays = ("saliency", "retrieved_rows", "segment_count")

    def size(self, profile: Profile, sizes: Sizes) -> None:
        size_from(profile, sizes)

    def fit_assets(self, settings: Preparation, corpus: TrainingCorpus, folder: Path) -> None:
        from densecue.families.sali4vid.assets import fit_assets

        fit_assets(settings, corpus, folder)

    def preparer(self, settings: Preparation, assets: Path) -> Preparer:
        from densecue.families.sali4vid.assets import Assets
        from densecue.families.sali4vid.preparer import Sali4VidPreparer

        return Sali4VidPreparer(settings, Assets(assets))

    def expander(self, assets: Path) -> Callable[[Example], Example]:
        from densecue.families.sali4vid.assets import Assets
        from densecue.families.sali4vid.preparer import expand

        return partial(expand, Assets(assets))

    def runs_text_encoder(self, settings: Preparation, corpus: TrainingCorpus) -> bool:
        return settings.retrieval.enabled and corpus.runs_text_encoder(settings.retrieval.store)

    def network(self, recipe: Sali4VidRecipe, assets: Path, pretrained: bool) -> Network:
        from densecue.families.sali4vid.assets import Assets
        from densecue.families.sali4vid.model import Sali4Vid

        return Sali4Vid(recipe, Assets(assets), pretrained)

    def explainer(self, settings: Preparation, assets: Path, network: Network) -> Explainer:
        from densecue.families.sali4vid.assets import Assets
        from densecue.families.sali4vid.explain import explain

        return partial(explain, settings, Assets(assets))

    def labelled_rows(self, assets: Path) -> dict[str, Rows]:
        from densecue.families.sali4vid.assets import Assets

        tables = ("t5.shared.weight", "t5.lm_head.weight")
        return {"tokens": Rows(Assets(assets).vocabulary.labels, tables)}

    def check_start(self, settings: Preparation, earlier_assets: Path) -> None:
        from densecue.families.sali4vid.assets import Assets, require_same_t5

        require_same_t5(settings, Assets(earlier_assets))

    def assets_without_data(self, settings: Preparation, width: int, folder: Path) -> None:
        from densecue.families.sali4vid.assets import assets_without_data

        assets_without_data(settings, width, folder)

    def outside_files(self, settings: Preparation) -> list[Path]:
        files = settings.retrieval.store.files if settings.retrieval.enabled else []
        t5 = settings.text.t5
        return [*files, Path(t5)] if t5 and Path(t5).is_dir() else files


FAMILY = Sali4VidFamily()
