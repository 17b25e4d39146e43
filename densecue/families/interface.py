"""What a model family supplies apart from its network, and the rules for `auto` sizes.

Nothing here imports torch, so that settings are checked and data is prepared without it.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from densecue.config.recipe import Recipe
from densecue.config.settings import Settings, flatten
from densecue.errors import InputError
from densecue.schema import Event, Video

if TYPE_CHECKING:
    import numpy as np

    from densecue.data.profile import Profile
    from densecue.families.corpus import TrainingCorpus
    from densecue.families.network import Network
    from densecue.retrieval.store import CaptionStore

    Example = dict[str, np.ndarray]


AUTO = "auto"

NumberT = TypeVar("NumberT", int, float)
RecipeT = TypeVar("RecipeT", bound=Recipe)
PreparationT = TypeVar("PreparationT", bound=Settings)


class Limit(NamedTuple):
    """What a phrase of a preparer's tally counts, and what to do if it counts many."""

    unit: Literal["videos", "events", "words"]
    remedy: str


class Rows(NamedTuple):
    """Weights whose rows stand for things that differ from one data set to the next."""

    labels: Sequence[str]
    weights: tuple[str, ...]
    """The ends of their names."""


class Preparer(ABC):
    """Turns a video into arrays, the same way for training and for inference.

    A batch pads each array with zeros to the largest shape, so give masks or lengths too.
    """

    def __init__(self) -> None:
        self.tally: Counter[str] = Counter()
        """Whatever was cut or dropped so far, by a phrase that reads well after its count."""

    @abstractmethod
    def inputs(self, video: Video) -> Example:
        """What prediction needs."""

    def stored_inputs(self, video: Video) -> Example:
        """The inputs as they are cached. The family's `expander` turns these into `inputs`."""
        return self.inputs(video)

    def speech_read(self, video: Video) -> float:
        """The share of the video's transcript that `inputs` keeps."""
        return 1.0

    def caption_store(self) -> CaptionStore | None:
        """The store that `inputs` searches, if any."""
        return None

    @abstractmethod
    def targets(self, video: Video, events: Sequence[Event]) -> Example:
        """What the loss needs besides. `events` are cleaned, sorted and never empty."""


class Family(ABC, Generic[RecipeT, PreparationT]):
    """Assets and preparers see only `recipe.preparation()`, so their cache cannot go stale."""

    recipe_type: type[RecipeT]
    preparation_version: int = 1
    """Raise it when the same settings give other assets or arrays, to retire cached ones."""
    limits: ClassVar[dict[str, Limit]] = {}
    """The phrases of the preparer's tally that mean lost labels."""
    searched_arrays: ClassVar[tuple[str, ...]] = ()
    """The arrays that differ from trial to trial. The others are cached once for all trials."""
    runs_per_gpu: ClassVar[int] = 1
    """How many of a search's trials may share a GPU, which a small network leaves mostly idle."""
    imports_checkpoints: ClassVar[bool] = False
    """Whether `init_from` may be another project's file: see `Network.import_checkpoint`."""

    def size(self, profile: Profile, sizes: Sizes) -> None:
        """Give `sizes` a rule for each setting that may be `auto`."""

    @abstractmethod
    def fit_assets(self, settings: PreparationT, corpus: TrainingCorpus, folder: Path) -> None:
        """Write to `folder` all that the preparer and network need, such as a vocabulary."""

    @abstractmethod
    def preparer(self, settings: PreparationT, assets: Path) -> Preparer: ...

    def expander(self, assets: Path) -> Callable[[Example], Example]:
        """What makes a cached example whole: see `Preparer.stored_inputs`."""
        return lambda example: example

    def runs_text_encoder(self, settings: PreparationT, corpus: TrainingCorpus) -> bool:
        """Whether `fit_assets` has captions to embed that are not cached yet."""
        return False

    @abstractmethod
    def network(self, recipe: RecipeT, assets: Path, pretrained: bool) -> Network:
        """A new network. Without `pretrained` its weights will be replaced: download nothing."""

    def explainer(self, settings: PreparationT, assets: Path, network: Network) -> Explainer:
        """What a report draws under a video's timeline. `network` is this family's, trained."""
        return lambda video, events: []

    def labelled_rows(self, assets: Path) -> dict[str, Rows]:
        """What fine-tuning carries over by label, such as `words`."""
        return {}

    def check_start(self, settings: PreparationT, earlier_assets: Path) -> None:
        """Refuse a start that the assets to come will not fit, whatever the data."""

    def assets_without_data(self, settings: PreparationT, width: int, folder: Path) -> None:
        """As `fit_assets`, for an imported checkpoint whose features are `width` wide."""
        raise InputError("this family imports no outside checkpoints")

    def outside_files(self, settings: PreparationT) -> list[Path]:
        """Local files and folders that `fit_assets` reads. Their content keys the cache."""
        return []


def visible_video(video: Video, events: Sequence[Event], needs_segments: bool) -> Video:
    """The video as a model may see it: with its events' spans only if it describes given spans."""
    if not needs_segments:
        return video
    return replace(video, segments=tuple((event.start, event.end) for event in events))


@dataclass(frozen=True)
class Panel:
    title: str
    note: str
    """How to read it. The same for every video, so a report says it once."""

    kind: ClassVar[str]


@dataclass(frozen=True)
class Curve(Panel):
    values: Sequence[float]
    """From 0 to 1. Value i of T lies at the share i / T of the duration."""

    kind = "curve"


@dataclass(frozen=True)
class Spans(Panel):
    events: Sequence[Event]

    kind = "spans"


@dataclass(frozen=True)
class HeatMap(Panel):
    rows: dict[str, Sequence[float]]
    """By label, values from 0 to 1 for equal parts of the video."""

    kind = "heat_map"


Explainer = Callable[[Video, Sequence[Event]], list[Panel]]
"""The panels of a video, given its cleaned true events, of which there may be none."""


def auto_settings(values: Mapping[str, Any]) -> list[str]:
    # An `auto` precision depends on the device. A card and an earlier stage have their own rules.
    others = ("dataset.", "init_settings.")
    return [
        name
        for name, value in flatten(values).items()
        if value == AUTO and not name.endswith(".precision") and not name.startswith(others)
    ]


class Sizes:
    """Collects a family's rules. A rule that builds on another gets the user's value, if any."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.given = flatten(values)
        self.chosen: dict[str, Any] = {}

    def choose(self, name: str, rule: Any) -> None:
        """For a setting that is no number, and on which no other rule builds."""
        if self.given.get(name) == AUTO:
            self.chosen[name] = rule

    def set(self, name: str, rule: NumberT) -> NumberT:
        self.choose(name, rule)
        given = self.given.get(name)
        is_usable = isinstance(given, int | float) and 0 < given < math.inf
        return given if is_usable else rule  # type: ignore[return-value]

    def epochs(self, profile: Profile, steps: tuple[int, int], fewest: int, most: int) -> None:
        """As many as make `steps`: the first if no caption recurs, and the second if all do.

        Captions that occur once are soon learned by heart. Set the batch size first.
        """
        wanted = steps[0] + (steps[1] - steps[0]) * profile.recurring_share
        batch_size = self.chosen.get("train.batch_size") or self.set("train.batch_size", 8)
        batches = math.ceil(profile.videos / batch_size)
        self.set("train.epochs", within(wanted / batches, fewest, most))

    def priors(self, profile: Profile, caption_prior: float) -> None:
        """Where the fit of the decoding starts. A small tuning split seldom moves it far."""
        # Short events lie anywhere, so their usual places say nothing.
        are_long = profile.event_share.median > 0.15
        self.set("decoding.span_prior", 0.3 if are_long else 0.0)
        self.set("decoding.precision_weight", 0.5 if are_long else 0.0)
        self.set("decoding.caption_prior", caption_prior if profile.recurring_share < 0.5 else 0.0)


def is_small(profile: Profile) -> bool:
    """Whether a wide network would only learn it by heart."""
    return profile.events < 5000


def frames_for_events(profile: Profile) -> int:
    """Enough for a short event to have a frame and a half, but no more than the features have."""
    wanted = 1.5 / profile.event_share.p10
    return within(
        min(wanted, profile.feature_rows.p90) if profile.has_features else wanted, 32, 256, 8
    )


def within(value: float, low: int, high: int, step: int = 1) -> int:
    """Rounded up to a multiple of `step`, and kept from `low` to `high`."""
    return min(max(math.ceil(value / step - 1e-9) * step, low), high)
