"""Spanwise: framewise finds the events, and a pretrained language model writes each caption.

The writer gets the span's speech, its features or frames, and the training captions that fit it.
"""

from __future__ import annotations

import string
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from densecue.families.framewise import Framewise, require_same_model
from densecue.families.interface import Limit, Preparer, Sizes, within
from densecue.families.spanwise.settings import UNSPELLED, SpanwiseRecipe

if TYPE_CHECKING:
    from densecue.data.profile import Profile
    from densecue.families.corpus import TrainingCorpus
    from densecue.families.network import Network

# T5 is the quickest to learn and to run. SmolLM2 reads bytes, so it can spell anything.
_T5, _ANY_SCRIPT = "google/flan-t5-small", "HuggingFaceTB/SmolLM2-135M"
_T5_CHARACTERS = {*string.printable, *"àâäçèéêîôöûüßÉ’“”°€"} - set("<\\^`{}~")
_STRAY_SHARE = 0.01


class Spanwise(Framewise):
    recipe_type = SpanwiseRecipe
    runs_per_gpu = 1
    limits: ClassVar[dict[str, Limit]] = Framewise.limits | {
        UNSPELLED: Limit(
            "events", f"Set prepare.writer to a model that reads bytes, such as {_ANY_SCRIPT}"
        ),
    }

    def size(self, profile: Profile, sizes: Sizes) -> None:
        strays = sum(n for c, n in profile.caption_characters.items() if c not in _T5_CHARACTERS)
        sizes.choose(
            "prepare.writer", _ANY_SCRIPT if strays > _STRAY_SHARE * profile.events else _T5
        )
        super().size(profile, sizes)
        if False in (sizes.given.get("writer.enabled"), sizes.given.get("writer.trained")):
            return
        if sizes.given.get("writer.lora_rank"):
            # Adapters are for large models, which can write already and need only learn a style.
            sizes.set("train.batch_size", within(8 * profile.videos / profile.events, 2, 8))
            sizes.epochs(profile, steps=(90, 90), fewest=1, most=3)
        else:
            sizes.set("train.batch_size", within(20 * profile.videos / profile.events, 2, 16))
            # Where captions recur, there is little to learn but to copy the right one.
            most = round(20 - 18 * profile.recurring_share)
            sizes.epochs(profile, steps=(400, 100), fewest=1, most=most)
        sizes.set("writer.pick_weight", round(0.5 * profile.recurring_share, 2))

    def fit_assets(self, settings: Any, corpus: TrainingCorpus, folder: Path) -> None:
        from densecue.families.spanwise.preparer import fit_assets

        fit_assets(settings, corpus, folder)

    def preparer(self, settings: Any, assets: Path) -> Preparer:
        from densecue.families.spanwise.preparer import Assets, SpanwisePreparer

        return SpanwisePreparer(settings, Assets(assets))

    def network(self, recipe: Any, assets: Path, pretrained: bool) -> Network:
        """The language model is always loaded, since a bundle holds only what was trained."""
        from densecue.families.spanwise.model import SpanwiseNetwork
        from densecue.families.spanwise.preparer import Assets

        return SpanwiseNetwork(recipe, Assets(assets))

    def check_start(self, settings: Any, earlier_assets: Path) -> None:
        from densecue.families.spanwise.preparer import Assets

        super().check_start(settings, earlier_assets)
        require_same_model("prepare.writer", settings.writer, Assets(earlier_assets).base)

    def outside_files(self, settings: Any) -> list[Path]:
        own = [Path(settings.writer)] if Path(settings.writer or "").is_absolute() else []
        return super().outside_files(settings) + own


FAMILY = Spanwise()
