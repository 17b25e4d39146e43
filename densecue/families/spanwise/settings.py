"""The spanwise family's settings. `model` and `loss` are the localiser's, as in framewise."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from densecue.config.card import ModelName
from densecue.config.decoding import Share
from densecue.config.settings import Count, NonNegative, Positive, Probability, Settings, merge
from densecue.families.framewise import settings as framewise

Number = Annotated[int, Field(ge=0)]
UNSPELLED = "captions that the writer cannot spell"
"""The phrase of the preparer's tally, which the family limits."""
# Every given segment gets its caption, whatever the recipe's own decoding would drop.
_FOR_GIVEN_SEGMENTS = {"method": "native", "fit": False, "min_confidence": 0, "drop_repeats": False}


class Preparation(framewise.Preparation):
    writer: ModelName | None = None
    """The language model. Null is a tiny T5 with random weights, for the demo."""
    picture_side: Count = 512
    """The longer side of the frames that are kept for a vision-language model."""


class Writer(Settings):
    enabled: bool = True
    """Without it, the localiser alone is trained, and picks its captions as framewise does."""
    trained: bool = True
    """Without it, the localiser alone is trained, and the writer is used as it was published."""
    lora_rank: Count | None = None
    """Null trains the whole language model."""
    frozen_share: Share = 0.0
    """Without LoRA, the embeddings and this share of the layers that read the prompt stay fixed."""
    bf16: bool = False
    """Holds the weights that are not trained in half the memory."""
    checkpointing: bool = False
    """Computes activations again in the backward pass, to save memory."""
    frames: Count = 4
    """Of each span, for a vision-language model."""
    dropout: bool = False
    """Whether the language model's own dropout is on."""
    localiser_lr: Positive = 2e-3
    """The localiser's rate, where it trains beside the writer and not in an earlier stage."""
    speech_words: Number = 72
    """The most words from inside the span."""
    words_before: Number = 20
    words_after: Number = 10
    """A text writer also hears these, since people say what they are about to do or have done."""
    feature_tokens: Number = 3
    """The span's features are averaged over as many equal parts."""
    k: Number = 2
    """The training captions that the writer is shown."""
    retrieval_dropout: Probability = 0.3
    """The share of the training examples that are shown none."""
    jitter: NonNegative = 0.1
    """The deviation of a training span's boundaries, as a share of its length."""
    beams: Count = 4
    pick_weight: Share = 0.0
    """The share of the vote that goes to the localiser's caption, against the written ones."""
    true_segments: bool = False

    @model_validator(mode="after")
    def _trains_in_full_precision(self) -> Self:
        if self.bf16 and self.trained and not self.lora_rank:
            raise ValueError("bf16 is too coarse for weights that are trained. Set a lora_rank.")
        return self


class SpanwiseRecipe(framewise.FramewiseRecipe):
    prepare: Preparation = Preparation()
    writer: Writer = Writer()

    INHERITED: ClassVar[tuple[str, ...]] = ("prepare", "model", "loss")
    FITTED_ANEW: ClassVar[tuple[str, ...]] = (*framewise.FramewiseRecipe.FITTED_ANEW, "loss")
    DECODING: ClassVar[tuple[str, ...]] = (
        "decoding",
        "writer.beams",
        "writer.bf16",
        "writer.frames",
        "writer.pick_weight",
        "writer.true_segments",
    )

    @model_validator(mode="before")
    @classmethod
    def _keep_given_segments(cls, values: Any) -> Any:
        writer = values.get("writer") if isinstance(values, dict) else None
        if isinstance(writer, dict) and writer.get("true_segments") is True:
            return merge(values, {"decoding": _FOR_GIVEN_SEGMENTS})
        return values

    @classmethod
    def weights_depend_on(cls, setting: str) -> bool:
        choose_weights = "writer.lora_rank", "writer.frozen_share"
        return setting in choose_weights or super().weights_depend_on(setting)

    @property
    def trains_writer(self) -> bool:
        return self.writer.enabled and self.writer.trained

    @property
    def trains_localiser(self) -> bool:
        return not (self.trains_writer and self.starts_from_recipe)

    @property
    def needs_segments(self) -> bool:
        return self.writer.true_segments

    def unused_settings(self) -> list[str]:
        if not self.writer.enabled:
            return ["writer"]
        switches = {
            "writer.localiser_lr": self.trains_localiser and self.trains_writer,
            "writer.lora_rank": self.trains_writer,
            "writer.frozen_share": self.trains_writer and not self.writer.lora_rank,
            "writer.jitter": self.trains_writer,
            "writer.retrieval_dropout": self.writer.k and self.trains_writer,
            "writer.feature_tokens": self.dataset.has_features and self.trains_writer,
            "writer.speech_words": self.reads_speech,
            "writer.words_before": self.reads_speech,
            "writer.words_after": self.reads_speech,
        }
        return [name for name, is_on in switches.items() if not is_on]
