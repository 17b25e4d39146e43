"""The framewise family's settings."""

from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from densecue.config.card import ModelName
from densecue.config.decoding import Decoding, Share
from densecue.config.recipe import Recipe
from densecue.config.settings import Count, NonNegative, Positive, Probability, Settings


class Preparation(Settings):
    seconds_per_frame: Positive = 2.0
    min_frames: Annotated[int, Field(ge=2)] = 32
    max_frames: Annotated[int, Field(ge=2)] = 256
    max_vocabulary: Count = 4000
    max_captions: Count = 20_000
    """The commonest training captions, among which the model chooses."""
    speech: bool = True
    speech_encoder: ModelName | None = None
    """A pretrained text encoder, through which speech is read besides its plain words."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min_frames > self.max_frames:
            raise ValueError(f"min_frames={self.min_frames} exceeds max_frames={self.max_frames}")
        return self


class Model(Settings):
    width: Count = 128
    layers: Count = 4
    members: Count = 1
    """Networks that train side by side, and whose beliefs are averaged."""
    dropout: Probability = 0.3
    position: bool = True
    """Whether a frame knows its place in the video, which a few videos teach by heart."""
    likeness: bool = False
    """Whether boundaries also follow the likeness of the frames' own features."""
    length_weight: Share = 0.0
    """How much the number of events follows from their lengths, against the density's own head."""
    feature_dropout: Probability = 0.3


class Loss(Settings):
    caption_weight: NonNegative = 1.0
    boundary_weight: NonNegative = 1.0
    density_weight: NonNegative = 1.0
    inside_weight: NonNegative = 1.0
    anchors: Count = 8
    """Frames drawn from each event at each step."""
    boundary_blur: NonNegative = 0.05
    """The deviation of a boundary's target, as a share of the event's length."""
    rivals: Count = 2048
    """The most captions that serve as negative samples in one step."""


class FramewiseRecipe(Recipe):
    prepare: Preparation = Preparation()
    model: Model = Model()
    loss: Loss = Loss()
    decoding: Decoding = Decoding(method="consensus")

    INHERITED: ClassVar[tuple[str, ...]] = ("prepare", "model")
    FITTED_ANEW: ClassVar[tuple[str, ...]] = (
        "prepare.min_frames",
        "prepare.max_frames",
        "prepare.max_vocabulary",
        "prepare.max_captions",
        "prepare.speech_encoder",
        "model.length_weight",
    )

    @property
    def reads_speech(self) -> bool:
        return self.prepare.speech and self.dataset.has_speech
