"""Sali4Vid's settings. The defaults are the paper's, with both of its parts on."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from densecue.config.recipe import Recipe
from densecue.config.settings import Count, NonNegative, Positive, Probability, Seed, Settings
from densecue.retrieval import StoreSettings


class Transformer(Settings):
    layers: Count = 12
    heads: Count = 12
    width: Count = 768
    mlp_width: Count = 2048

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width={self.width} is not a multiple of heads={self.heads}")
        return self


class Text(Settings):
    """The text model and its tokens."""

    t5: Annotated[str, Field(min_length=1)] | None = "google-t5/t5-base"
    """A T5's name or folder. Null trains one of the size `scratch`, on the training words."""
    scratch: Transformer = Transformer(layers=2, heads=4, width=64, mlp_width=128)
    vocabulary: Literal["full", "training"] = "full"
    """`training` keeps only the tokens of the training captions and speech, which is faster."""
    time_bins: Annotated[int, Field(ge=2)] = 100

    @field_validator("t5")
    @classmethod
    def _absolute_if_a_folder(cls, t5: str | None) -> str | None:
        # Ray's workers do not share the working directory.
        if t5 and Path(t5).expanduser().is_dir():
            return str(Path(t5).expanduser().absolute())
        return t5


class Saliency(Settings):
    enabled: bool = True
    shape: Literal["sigmoid", "binary", "gaussian"] = "sigmoid"
    alpha: Positive = 10.0
    gaussian_width: Positive = 0.5
    """The Gaussian's deviation, as a share of the event's length."""
    skew: Literal["centre", "start", "end", "random"] = "centre"
    seed: Seed = 0
    """Places the peaks of the `random` skew."""

    @model_validator(mode="after")
    def _skew_needs_a_peak(self) -> Self:
        if self.shape == "binary" and self.skew != "centre":
            raise ValueError(f"shape=binary has no peak for skew={self.skew} to move")
        return self


class Retrieval(Settings):
    enabled: bool = True
    segmentation: Literal["adaptive", "fixed_threshold", "windows"] = "adaptive"
    beta: NonNegative = 1.0
    threshold: Annotated[float, Field(ge=0, le=2)] = 0.15
    """τ under `fixed_threshold`."""
    window: Count = 10
    running_mean: bool = True
    """Compare a frame with its segment's mean so far, instead of with the frame before."""
    pooling: Literal["mean", "max", "key_frame"] = "mean"
    k: Count = 10
    store: StoreSettings = StoreSettings()


class Preparation(Settings):
    frames: Count = 100
    pooling: Literal["sample", "mean"] = "sample"
    """How a video with more frames is brought to `frames`."""
    centre_features: bool = False
    """Take the mean training frame from each frame, and bring the rest to unit length."""
    text: Text = Text()
    max_target_tokens: Annotated[int, Field(ge=4)] = 256
    max_speech_tokens: Count = 1000
    """With the EOS, so 1 leaves out all speech."""
    saliency: Saliency = Saliency()
    retrieval: Retrieval = Retrieval()


class Decoding(Settings):
    beams: Count = 4
    length_penalty: float = 1.0
    """Finished beams are ranked by log-probability / length ** this."""
    max_tokens: Annotated[int, Field(ge=4)] = 256
    min_events: Annotated[int, Field(ge=0)] = 0
    """Where a sequence with fewer events would end, it opens another."""
    allow_overlap: bool = True
    """Whether an event may start before the one before it ends."""


class Grounding(Settings):
    """Choose times by pointing at the video, and write a caption while looking at its span."""

    enabled: bool = False
    width: Count = 128
    layers: Count = 4
    dropout: Probability = 0.3
    lr: Positive = 2e-3


class Model(Settings):
    temporal: Transformer = Transformer()
    mask_padding: bool = True
    dropout: Probability = 0.1
    position_deviation: Positive = 0.02
    """Of the frame positions' initialisation."""
    video_gain: Positive = 1.0
    """The initial gain of the temporal encoder's last LayerNorm."""
    time_smoothing: NonNegative = 0.0
    """The distance, as a share of the video, over which new time tokens start out alike."""
    freeze_speech_encoder: bool = False
    retrieval_lr: Positive = 1e-4
    """The peak rate of the retrieval vectors' linear map, which is new in stage 2."""
    decoding: Decoding = Decoding()
    video_scale: NonNegative = 1.0
    """PMD's λ, by which the encoded frames are multiplied in training."""
    learned_saliency: bool = False
    """STaRC's."""
    grounding: Grounding = Grounding()


class Loss(Settings):
    label_smoothing: Probability = 0.1
    denoising_weight: NonNegative = 1.0
    noise_density: Annotated[float, Field(gt=0, lt=1)] = 0.25
    mean_noise_span: Annotated[float, Field(ge=1)] = 5.0
    saliency_weight: NonNegative = 3.0
    """Of `model.learned_saliency`."""


class Sali4VidRecipe(Recipe):
    prepare: Preparation = Preparation()
    model: Model = Model()
    loss: Loss = Loss()

    INHERITED = (
        "prepare.frames",
        "prepare.pooling",
        "prepare.centre_features",
        "prepare.text",
        "prepare.max_target_tokens",
        "prepare.max_speech_tokens",
        "model.temporal",
        "model.mask_padding",
        "model.learned_saliency",
        *(f"model.grounding.{name}" for name in ("enabled", "width", "layers", "dropout")),
        # These act only on new weights, so in stage 2 alone they would do nothing.
        "model.position_deviation",
        "model.video_gain",
        "model.time_smoothing",
    )
    FITTED_ANEW = (
        "prepare.text.vocabulary",
        "prepare.max_target_tokens",
        "prepare.max_speech_tokens",
    )
    DECODING = ("decoding", "model.decoding")

    @property
    def reads_speech(self) -> bool:
        return self.prepare.max_speech_tokens > 1

    def unused_settings(self) -> list[str]:
        saliency, retrieval = self.prepare.saliency, self.prepare.retrieval
        unused = []
        if not saliency.enabled:
            unused += [f"prepare.saliency.{name}" for name in ("shape", "skew", "gaussian_width")]
        if not saliency.enabled or saliency.shape != "sigmoid":
            unused += ["prepare.saliency.alpha"]
        if not retrieval.enabled or retrieval.segmentation != "adaptive":
            unused += ["prepare.retrieval.beta"]
        if not retrieval.enabled:
            own = Retrieval.model_fields.keys() - {"enabled"}
            unused += [*(f"prepare.retrieval.{name}" for name in own), "model.retrieval_lr"]
        if not self.model.learned_saliency:
            unused += ["loss.saliency_weight"]
        if not self.model.grounding.enabled:
            unused += ["model.grounding.lr", "model.grounding.dropout"]
        if not self.dataset.has_speech:
            unused += ["loss.denoising_weight"]
        return unused
