"""How a trained network's output becomes events. None of it changes the weights."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from densecue.config.settings import Count, NonNegative, Positive, Settings

Share = Annotated[float, Field(ge=0, le=1)]


class Decoding(Settings):
    method: Literal["native", "consensus"] = "native"
    """`native` is the family's own search. The settings from `samples` on are `consensus`'s."""
    fit: bool = False
    """Choose these settings on the tuning split after the last epoch, which is then kept."""
    min_confidence: Share = 0.0
    calibration: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    """The slope and intercept that make a confidence the chance of being right. `fit` sets it."""
    drop_unfamiliar: bool = True
    """Give no event for a span unlike all training events. Only a calibrated model can tell."""
    drop_repeats: bool | None = None
    """Never give one sentence twice over overlapping spans. Null means under `consensus` alone."""
    version: Literal[1, 2] = 2
    """With 1, a model from before densecue 0.2 gives the events that it gave then."""
    samples: Count = 8
    """Captions drawn for each query, or sequences for each video."""
    span_prior: Share = 0.0
    """The share of the vote that goes to the training split's usual spans."""
    count_prior: Share = 0.0
    """The weight of the training split's usual number of events, against the model's."""
    caption_prior: Share = 0.0
    """The share of the vote that goes to the training split's usual captions."""
    count_scale: Positive = 1.0
    min_events: Count = 1
    precision_weight: NonNegative = 0.0
    """The worth of hitting a true event that another span hits already."""
    short_preference: Share = 0.0
    """A span's vote is divided by its length to this power, since short events are hard to hit."""
    max_overlap: Share = 0.5
    """The highest tIoU between two events."""
    captions: Literal["consensus", "likeliest"] = "consensus"
    temperature: Positive = 1.0
    """Above 1, the model's belief about a span's caption is flattened."""
    context_weight: NonNegative = 0.0
    """How much a span favours the captions of the training videos that this video resembles."""
    repeat_penalty: Share = 0.0
    """The share of its worth that a caption loses each time that the video uses it."""

    @property
    def drops_repeats(self) -> bool:
        by_default = self.method == "consensus" and self.version > 1
        return by_default if self.drop_repeats is None else self.drop_repeats

    @property
    def needs_prior(self) -> bool:
        return self.method == "consensus" and bool(
            self.span_prior or self.count_prior or self.caption_prior
        )

    def at_defaults(self) -> "Decoding":
        return Decoding(version=self.version)


_UNDER_ANY_METHOD = {
    *("method", "fit", "min_confidence", "calibration"),
    *("drop_unfamiliar", "drop_repeats", "version"),
}
CONSENSUS_ONLY = {f"decoding.{name}" for name in Decoding.model_fields.keys() - _UNDER_ANY_METHOD}


def with_stored_decoding(recipe: Mapping[str, Any]) -> dict[str, Any]:
    """A bundle's recipe. One that names no version of the decoding was saved under the first."""
    return {**recipe, "decoding": {"version": 1, **recipe.get("decoding", {})}}
