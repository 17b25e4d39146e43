"""Data set cards: where annotations, features and speech are, and what they are."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from densecue.config import catalog
from densecue.config.settings import Count, Positive, Seed, Settings, merge
from densecue.files import user_path

TRAIN_SPLIT = "train"
GENERATED = "generated"
"""The folder in the cache that holds generated data sets."""
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$")]


class Features(Settings):
    path: str = "features"
    """A folder of `<id>.npy`, or one `.pth` of `{id: tensor}`."""
    encoder: str = "unknown"
    width: Count | None = None
    fps: Positive | None = None
    normalized: bool | None = None
    """Whether each frame has unit length."""


class TextEncoder(Settings):
    """How captions are placed in the space of the frame features."""

    kind: Literal["open_clip", "aligned", "word_vectors"] = "aligned"
    clip_model: str = "ViT-L-14-quickgelu"
    clip_weights: str = "openai"
    """One of open_clip's tags, or a checkpoint file."""
    sentence_model: str = "sentence-transformers/all-MiniLM-L6-v2"
    ridge_penalty: Positive = 1.0
    word_vectors: str = "words.json"
    """A JSON file of `{word: vector}`."""

    @field_validator("clip_weights", "sentence_model")
    @classmethod
    def _absolute_if_local(cls, name: str) -> str:
        path = user_path(name)
        # A bare word is one of open_clip's tags, even beside a folder of that name.
        is_local = path.is_file() or (path / "config.json").is_file()
        return str(path.absolute()) if is_local else name


class Generator(Settings):
    """The size and seed of the synthetic demo data."""

    seed: Seed = 0
    train_videos: Count = 480
    val_videos: Count = 61


class Card(Settings):
    name: Name
    source: str = ""
    """Where a user gets the files. Shown when one is missing."""
    synthetic: bool = False
    root: str = ""
    """The folder that the card's other paths start from."""
    splits: dict[Name, Annotated[list[str], Field(min_length=1)]]
    """Annotation files by split. `file#subset` takes one subset of a file that has several."""
    features: Features = Features()
    speech: str | None = None
    text_encoder: TextEncoder = TextEncoder()
    missing_features: Literal["error", "skip"] = "error"
    max_videos: Count | None = None
    """Use only the first videos of each split, for a quick trial run."""
    generator: Generator | None = None

    @field_validator("splits", mode="before")
    @classmethod
    def _one_file_or_several(cls, splits: Any) -> Any:
        if not isinstance(splits, dict):
            return splits
        return {k: [v] if isinstance(v, str) else v for k, v in splits.items() if v is not None}

    @field_validator("root")
    @classmethod
    def _absolute(cls, root: str) -> str:
        # Ray's workers do not share the working directory.
        return root and str(user_path(root).absolute())

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.splits:
            raise ValueError("splits is empty")
        if self.generator and not self.synthetic:
            raise ValueError("generated data must have synthetic: true")
        if self.generator and self.root and Path(self.root).parent.name != GENERATED:
            raise ValueError(
                f"the data set {self.name} is generated, so root={self.root} would be ignored. "
                "For your own data, set dataset=CARD."
            )
        if not self.generator and not self.root:
            raise ValueError("root is required")
        return self

    @property
    def label(self) -> str:
        return f"{self.name} (synthetic)" if self.synthetic else self.name

    def path(self, relative: str) -> Path:
        return Path(self.root) / user_path(relative)


def card_values(name: str, changes: Mapping[str, Any], beside: Path | None = None) -> Any:
    """The unchecked settings of a card, with `changes` applied."""
    path = catalog.find("datasets", name, beside)
    values = merge({"name": path.stem}, catalog.read_yaml(path))
    if not values.get("generator"):
        values.setdefault("root", str(path.parent))
    return merge(values, changes)


def load_card(name: str, changes: Mapping[str, Any] | None = None) -> Card:
    return Card.parse(card_values(name, changes or {}), f"card {name}", prefix="dataset.")
