"""MCCL's settings. The defaults are the paper's for ActivityNet Captions, but for one."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from densecue.config.recipe import Recipe
from densecue.config.settings import Count, NonNegative, Probability, Settings
from densecue.retrieval import StoreSettings

NORM_GROUPS = 32


class Retrieval(Settings):
    enabled: bool = True
    chunks: Count = 20
    """W."""
    k: Count = 10
    """N_K."""
    store: StoreSettings = StoreSettings()


class Concepts(Settings):
    enabled: bool = True
    count: Count = 500
    """N_C."""


class Prepare(Settings):
    frames: Annotated[int, Field(ge=2)] = 100
    pooling: Literal["nearest", "mean"] = "nearest"
    """How a video is brought to `frames`."""
    min_word_count: Count = 4
    max_words: Count = 30
    retrieval: Retrieval = Retrieval()
    concepts: Concepts = Concepts()

    @model_validator(mode="after")
    def _no_empty_chunk(self) -> Self:
        if self.retrieval.enabled and self.retrieval.chunks > self.frames:
            raise ValueError(
                f"retrieval.chunks={self.retrieval.chunks} cannot exceed frames={self.frames}"
            )
        return self


class Preparation(Prepare):
    """`prepare`, with the few other settings that the preparer needs."""

    embed_captions: bool
    true_segments: bool
    queries: int
    max_events: int


class Search(Settings):
    beams: Count = 1
    no_repeat_ngram: Annotated[int, Field(ge=0)] = 0
    """No run of this many words occurs twice in a caption. With 1 no word does; 0 allows all."""


class Model(Settings):
    fusion: Literal["residual", "replace"] = "residual"
    add_concepts_to_frames: bool = True
    true_segments: bool = False
    width: Annotated[int, Field(ge=2 * NORM_GROUPS, multiple_of=NORM_GROUPS)] = 512
    levels: Count = 4
    heads: Count = 8
    points: Count = 4
    encoder_layers: Annotated[int, Field(ge=0)] = 2
    decoder_layers: Count = 2
    feedforward: Count = 512
    dropout: Probability = 0.1
    queries: Count = 10
    max_events: Count = 10
    min_events: Count = 1
    descriptor_width: Count = 512
    descriptor_dropout: Probability = 0.5
    feature_dropout: Probability = 0.0
    two_stage: bool = False
    """Start the queries from the frames' own proposals, instead of learning them."""
    span_features: bool = False
    """Give the descriptor the mean input feature of its span."""
    caption_queries: bool = False
    """ROS-DVC: the descriptor reads a second table of queries."""
    decoding: Search = Search()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width={self.width} must be a multiple of heads={self.heads}")
        if self.true_segments and (self.caption_queries or self.two_stage):
            raise ValueError("true_segments gives the queries, so not caption_queries or two_stage")
        if self.min_events > self.queries:
            raise ValueError(f"min_events={self.min_events} cannot exceed queries={self.queries}")
        return self


class Loss(Settings):
    matching: Literal["cyclic", "location", "semantic"] = "cyclic"
    giou_weight: NonNegative = 4.0
    """λ1."""
    caption_weight: NonNegative = 1.0
    """λ2."""
    semantic_weight: NonNegative = 0.5
    """λ3."""
    triplet_weight: NonNegative = 1.0
    """λ4."""
    mil_weight: NonNegative = 1.0
    """λ5."""
    focal_weight: NonNegative = 2.0
    count_weight: NonNegative = 0.5
    location_giou_weight: NonNegative = 4.0
    """The paper prints 0, with which the spans that inference returns are hardly trained."""
    triplet_samples: Annotated[int, Field(ge=0)] = 10
    """N_S."""
    triplet_margin: NonNegative = 0.5
    """δ."""
    counter: Literal["plain", "softened"] = "plain"
    """`softened` is PDVC's, which forgives counts near the true one."""
    overlap_weight: NonNegative = 0.0
    """ROS-DVC's overlap loss, which it weights by 0.5."""
    overlap_gamma: Annotated[float, Field(ge=0, le=1)] = 0.35
    proposal_weight: NonNegative = 8.0
    """Of both terms of `model.two_stage`."""
    contrast_weight: NonNegative = 0.5
    """Of the term that ties each query to its caption query."""


class McclRecipe(Recipe):
    prepare: Prepare = Prepare()
    model: Model = Model()
    loss: Loss = Loss()

    INHERITED: ClassVar[tuple[str, ...]] = ("prepare", "model")
    FITTED_ANEW: ClassVar[tuple[str, ...]] = (
        "prepare.min_word_count",
        "prepare.max_words",
        "prepare.concepts.count",
        "prepare.retrieval.store",
    )
    FIRST_DEFAULTS: ClassVar[dict[str, Any]] = {"loss.location_giou_weight": 0.0}
    NEEDS_FEATURES: ClassVar[bool] = True
    DECODING: ClassVar[tuple[str, ...]] = ("decoding", "model.decoding", "model.min_events")

    @model_validator(mode="after")
    def _something_to_learn(self) -> Self:
        needed = [self.loss.caption_weight]
        if not self.model.true_segments:
            needed += [self.loss.giou_weight, self.loss.focal_weight, self.loss.count_weight]
        if not any(needed):
            raise ValueError("loss.caption_weight and the localisation weights are all 0")
        return self

    @model_validator(mode="after")
    def _given_spans_are_not_chosen(self) -> Self:
        if self.model.true_segments and (self.decoding.method != "native" or self.decoding.fit):
            raise ValueError("consensus decoding chooses spans, so not with model.true_segments")
        return self

    def unused_settings(self) -> list[str]:
        unused = []
        if not self.prepare.retrieval.enabled:
            unused += ["prepare.retrieval.k", "prepare.retrieval.chunks", "prepare.retrieval.store"]
            unused += ["model.fusion"]
        if not self.prepare.concepts.enabled:
            unused += ["prepare.concepts.count", "loss.mil_weight", "loss.triplet_samples"]
        if not (self.prepare.concepts.enabled and self.loss.triplet_samples):
            unused += ["loss.triplet_weight", "loss.triplet_margin"]
        if self.loss.matching == "location":
            unused += ["loss.semantic_weight", "loss.location_giou_weight"]
        if self.model.true_segments:
            terms = ("giou", "location_giou", "focal", "count", "overlap")
            unused += ["loss.counter", *(f"loss.{term}_weight" for term in terms)]
        if not self.model.two_stage:
            unused += ["loss.proposal_weight"]
        if not self.model.caption_queries:
            unused += ["loss.contrast_weight"]
        return unused

    @property
    def needs_segments(self) -> bool:
        return self.model.true_segments

    def preparation(self) -> Preparation:
        return Preparation(
            **dict(self.prepare),
            embed_captions=self.loss.matching != "location",
            true_segments=self.model.true_segments,
            queries=self.model.queries,
            max_events=self.model.max_events,
        )
