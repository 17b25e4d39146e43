"""What a model family supplies, apart from its network (see `network.py`).

Nothing here imports torch, so that settings are checked and data is prepared without it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Generic, Literal, NamedTuple, TypeVar

from densecue.config.recipe import Recipe
from densecue.config.settings import Settings
from densecue.errors import InputError
from densecue.schema import Event, Video

if TYPE_CHECKING:
    import numpy as np

    from densecue.data.profile import Profile
    from densecue.families.corpus import TrainingCorpus
    from densecue.families.network import Network
    from densecue.families.panels import Explainer
    from densecue.families.sizing import Sizes
    from densecue.retrieval.store import CaptionStore

    Example = dict[str, np.ndarray]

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
