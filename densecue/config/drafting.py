"""How a video is captioned when there is no trained model."""

from typing import Self

from pydantic import model_validator

from densecue.config.card import ModelName
from densecue.config.settings import Count, NonNegative, Positive, Settings


class Drafting(Settings):
    describer: ModelName = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
    """Any of transformers' image-text-to-text models."""
    prompt: str | None = None
    """Null asks a chat model for one sentence, and gives any other no text."""
    max_tokens: Count = 48
    frames: Count = 1
    """Shown to the describer for each scene."""
    encoder: str = "timm/resnet18.a1_in1k"
    """Its features only place the cuts."""
    fps: Positive = 2.0
    beta: NonNegative = 1.0
    min_seconds: NonNegative = 3.0
    max_seconds: Positive = 20.0

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min_seconds > self.max_seconds:
            raise ValueError(
                f"min_seconds={self.min_seconds:g} exceeds max_seconds={self.max_seconds:g}"
            )
        return self
