"""Sali4Vid (Jeon et al., 2025): Vid2Seq with saliency reweighting and adaptive retrieval."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from densecue.config.recipe import RECIPE_SUFFIXES
from densecue.families.interface import Family, Limit, Rows, frames_for_events, is_small, within
from densecue.families.sali4vid.settings import Preparation, Sali4VidRecipe

if TYPE_CHECKING:
    from collections.abc import Callable

    from densecue.data.profile import Profile
    from densecue.families.corpus import TrainingCorpus
    from densecue.families.interface import Example, Explainer, Preparer, Sizes
    from densecue.families.network import Network


# T5's tokens for an English word, with room for the punctuation and the time tokens.
_TOKENS_IN_A_WORD = 1.5
# T5 spells other languages and signs in short tokens. Room that is not used costs nothing.
_BYTES_IN_A_TOKEN = 1.5
# As a share of the first stage's.
_SECOND_STAGE_RATE = 0.2


class Sali4VidFamily(Family[Sali4VidRecipe, Preparation]):
    recipe_type = Sali4VidRecipe
    imports_checkpoints = True
    limits: ClassVar[dict[str, Limit]] = {
        "events that start and end in one time bin": Limit(
            "events", "Raise prepare.text.time_bins"
        ),
        "events cut from the targets": Limit("events", "Raise prepare.max_target_tokens"),
    }
    searched_arrays = ("saliency", "retrieved_rows", "segment_count")

    def size(self, profile: Profile, sizes: Sizes) -> None:
        frames = sizes.set("prepare.frames", frames_for_events(profile))
        sizes.set("prepare.text.time_bins", frames + 1)
        size, events = profile.caption_bytes_per_video.p99, profile.events_per_video.p99
        tokens = within(size / _BYTES_IN_A_TOKEN + 3 * events, 32, 1024, 16)
        sizes.set("model.decoding.max_tokens", sizes.set("prepare.max_target_tokens", tokens))
        spoken = _TOKENS_IN_A_WORD * profile.speech_words_per_video.p90
        speech_tokens = within(spoken, 64, 1000, 8) if profile.videos_with_speech else 1
        sizes.set("prepare.max_speech_tokens", speech_tokens)
        width = sizes.set("model.temporal.width", 64 if is_small(profile) else 256)
        sizes.set("model.temporal.mlp_width", 2 * width)
        sizes.set("train.batch_size", within(24 * profile.videos / profile.events, 2, 16, 2))
        for part in ("saliency", "retrieval"):
            sizes.choose(f"prepare.{part}.enabled", profile.has_features)
        # A start that the user names has not learned this data, and so gets the whole schedule.
        if str(sizes.given.get("init_from")).endswith(RECIPE_SUFFIXES):
            sizes.epochs(profile, steps=(25, 110), fewest=1, most=10)
            share = _SECOND_STAGE_RATE
        else:
            sizes.epochs(profile, steps=(100, 440), fewest=2, most=40)
            share = 1
        sizes.set("train.lr", round(7e-4 * share, 9))
        sizes.set("model.grounding.lr", round(2e-3 * share, 9))
        sizes.priors(profile, caption_prior=0.8)

    def fit_assets(self, settings: Preparation, corpus: TrainingCorpus, folder: Path) -> None:
        from densecue.families.sali4vid.preparer import fit_assets

        fit_assets(settings, corpus, folder)

    def preparer(self, settings: Preparation, assets: Path) -> Preparer:
        from densecue.families.sali4vid.preparer import Assets, Sali4VidPreparer

        return Sali4VidPreparer(settings, Assets(assets))

    def expander(self, assets: Path) -> Callable[[Example], Example]:
        from densecue.families.sali4vid.preparer import Assets

        return Assets(assets).expand

    def runs_text_encoder(self, settings: Preparation, corpus: TrainingCorpus) -> bool:
        return settings.retrieval.enabled and corpus.runs_text_encoder(settings.retrieval.store)

    def network(self, recipe: Sali4VidRecipe, assets: Path, pretrained: bool) -> Network:
        from densecue.families.sali4vid.model import Sali4Vid
        from densecue.families.sali4vid.preparer import Assets

        return Sali4Vid(recipe, Assets(assets), pretrained)

    def explainer(self, settings: Preparation, assets: Path, network: Network) -> Explainer:
        from densecue.families.sali4vid.preparer import Assets, Sali4VidPreparer

        return Sali4VidPreparer(settings, Assets(assets)).explain

    def labelled_rows(self, assets: Path) -> dict[str, Rows]:
        from densecue.families.sali4vid.preparer import Assets

        tables = ("t5.shared.weight", "t5.lm_head.weight")
        return {"tokens": Rows(Assets(assets).vocabulary.labels, tables)}

    def check_start(self, settings: Preparation, earlier_assets: Path) -> None:
        from densecue.families.sali4vid.preparer import Assets, require_same_t5

        require_same_t5(settings, Assets(earlier_assets))

    def assets_without_data(self, settings: Preparation, width: int, folder: Path) -> None:
        from densecue.families.sali4vid.preparer import assets_without_data

        assets_without_data(settings, width, folder)

    def outside_files(self, settings: Preparation) -> list[Path]:
        files = settings.retrieval.store.files if settings.retrieval.enabled else []
        t5 = settings.text.t5
        return [*files, Path(t5)] if t5 and Path(t5).is_dir() else files


FAMILY = Sali4VidFamily()
