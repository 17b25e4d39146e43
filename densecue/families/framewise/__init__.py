"""Framewise: a small convolutional network for which every frame is an example.

Each frame says how dense events are there, where its event starts and ends, and which training
caption fits it. It writes no new sentence.
"""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from densecue.errors import InputError
from densecue.families.framewise.settings import FramewiseRecipe, Preparation
from densecue.families.interface import Family, Limit, Preparer, Rows, Sizes, is_small, within

if TYPE_CHECKING:
    from densecue.data.profile import Profile
    from densecue.families.corpus import TrainingCorpus
    from densecue.families.network import Network
    from densecue.pretrained import Pretrained

_FEW_VIDEOS = 30
_ENGLISH_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def require_same_model(setting: str, name: str | None, earlier: Pretrained | None) -> None:
    """Two models of one shape would load each other's weights, and learn nonsense from them."""
    if name and earlier and name != earlier.name:
        raise InputError(f"init_from was trained with {setting}={earlier.name}, and not {name}")


def _size_network(profile: Profile, sizes: Sizes, layers: float) -> None:
    # A transcript identifies its video, so a wide network learns the captions by heart long before
    # it learns where events lie. Speech also shows a boundary only in a long context.
    is_spoken = not profile.has_features and profile.recurring_share < 0.5
    sizes.set("model.layers", within(layers + 2 * is_spoken, 3, 6))
    sizes.set("model.width", 64 if is_spoken else 128 if is_small(profile) else 192)
    sizes.set("model.members", 2 if is_spoken else 1)
    sizes.set("loss.caption_weight", 0.2 if is_spoken else 1.0)
    sizes.set("loss.anchors", 4 if is_spoken else 8)
    sizes.set("loss.rivals", 512 if is_spoken else 2048)
    sizes.epochs(profile, steps=(150, 650), fewest=16 if is_spoken else 4, most=60)


class Framewise(Family[FramewiseRecipe, Preparation]):
    recipe_type: type[FramewiseRecipe] = FramewiseRecipe
    runs_per_gpu = 4
    limits: ClassVar[dict[str, Limit]] = {
        "events shorter than half a frame": Limit(
            "events", "Lower prepare.seconds_per_frame and raise prepare.max_frames"
        ),
    }

    def size(self, profile: Profile, sizes: Sizes) -> None:
        is_english = set(profile.speech_languages) <= {"en"}
        encoder = _ENGLISH_ENCODER if is_english else _MULTILINGUAL_ENCODER
        sizes.choose("prepare.speech_encoder", encoder if profile.videos_with_speech else None)
        seconds, events = profile.seconds, profile.event_seconds
        # Words are too sparse to fill frames as short as features can.
        fine_enough = min(events.p10 / (4 if profile.has_features else 2), events.median / 8)
        # Frames finer than the features tell nothing more. Speech alone has no rate of its own.
        of_features = seconds.median / profile.feature_rows.median if profile.has_features else 0
        step = float(f"{max(fine_enough, of_features, seconds.median / 512):.2g}")
        step = sizes.set("prepare.seconds_per_frame", step)
        most = sizes.set("prepare.max_frames", within(seconds.p90 / step, 32, 512, 8))
        rows = int(profile.feature_rows.p10) if profile.has_features else most
        sizes.set("prepare.min_frames", min(within(rows, 8, 32), most))
        sizes.set("train.batch_size", within(48 * profile.videos / profile.events, 4, 32, 4))
        _size_network(profile, sizes, layers=math.log2(max(events.median / step, 1)) + 0.5)
        # The model is too sure of captions that it has seen once.
        sizes.set("decoding.temperature", round(2 - profile.recurring_share, 1))
        sizes.priors(profile, caption_prior=0.5)
        sizes.set("decoding.context_weight", 1.5 if profile.recurring_share > 0.5 else 0.0)
        sizes.choose("model.likeness", profile.has_features)
        # A few videos teach neither where events usually lie nor how many there usually are.
        is_few = profile.videos < _FEW_VIDEOS and profile.has_features
        sizes.choose("model.position", not is_few)
        follow_each_other = profile.overlapping_events < 0.1 * profile.events
        sizes.choose("model.length_weight", 1.0 if is_few and follow_each_other else 0.0)
        sizes.set("decoding.short_preference", 0.6 if profile.has_features and not is_few else 0.0)
        for name in ("decoding.span_prior", "decoding.precision_weight") if is_few else ():
            sizes.choose(name, 0.0)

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

    def check_start(self, settings: Preparation, earlier_assets: Path) -> None:
        from densecue.families.framewise.preparer import Assets

        earlier = Assets(earlier_assets).speech_encoder
        require_same_model("prepare.speech_encoder", settings.speech_encoder, earlier)

    def outside_files(self, settings: Preparation) -> list[Path]:
        encoder = Path(settings.speech_encoder or "")
        return [encoder] if encoder.is_absolute() else []


FAMILY = Framewise()
