"""Training recipes: the settings that every model family shares."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from densecue.config import catalog
from densecue.config.card import TRAIN_SPLIT, Card, card_values
from densecue.config.decoding import Decoding, with_stored_decoding
from densecue.config.objective import normalise_objective, objective_weights
from densecue.config.settings import (
    Count,
    NonNegative,
    Positive,
    Probability,
    Seed,
    Settings,
    flatten,
    listed,
    merge,
)
from densecue.errors import InputError
from densecue.files import user_path
from densecue.plugins import in_metric_order, metric_problem
from densecue.schema import METRICS, ScoringProtocol

CHECKPOINT_SUFFIXES = (".pth", ".pt")
RECIPE_SUFFIXES = (".yaml", ".yml")
MODEL_URIS = ("models:/", "runs:/")
TUNING_SPLIT = "tuning"
TUNING_SHARE = 0.15
"""What is held out where a choice must be made, and no share is given."""
SPLIT_SETTINGS = ("validation.split", "validation.tuning_share", "validation.select_on_report")
"""These are the same in every stage of a recipe."""
# fp16 is not offered, because T5 overflows in it.
PredictionPrecision = Literal["auto", "fp32", "bf16"]
Check = Literal[
    "lost_labels",
    "no_speech",
    "other_assets",
    "other_features",
    "seen_videos",
    "short_events",
    "text_encoder",
]


class Train(Settings):
    epochs: Count = 10
    stop_after: Count | None = None
    """Stop after this epoch of the schedule and keep it, so that no score chooses the epoch."""
    patience: Count | None = None
    """Stop early once this many validations in a row have not beaten the best."""
    log_every: Count = 10
    """Steps between two looks at the loss, each of which waits for the device."""
    save_minutes: NonNegative = 10.0
    """An epoch that lasts longer is saved this often, at a look at the loss."""
    batch_size: Count = 8
    """Videos in one optimiser step, over all workers."""
    accumulation: Count = 1
    """Micro-batches that a worker cuts its share of a batch into, to save memory."""
    lr: Positive = 1e-4
    weight_decay: NonNegative = 0.0
    optimizer: Literal["adam", "adamw"] = "adam"
    clip_norm: Positive = 1.0
    schedule: Literal["cosine", "halving", "constant"] = "cosine"
    warmup: Probability = 0.0
    """The share of all steps over which the rate rises from 0."""
    halve_after: Count = 8
    halve_every: Count = 3
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    compile: bool = False
    """Run the training step through `torch.compile`, with CUDA graphs on a GPU."""
    group_by_length: bool = True
    """Batch videos whose transcripts are about as long. Without speech it changes nothing."""
    seed: Seed = 0

    @model_validator(mode="after")
    def _stops_within_the_schedule(self) -> Self:
        if self.last_epoch > self.epochs:
            raise ValueError(f"stop_after={self.stop_after} exceeds epochs={self.epochs}")
        return self

    @property
    def last_epoch(self) -> int:
        return self.stop_after or self.epochs


class Validation(Settings):
    split: str = "val"
    """The split to report on."""
    tuning_share: Probability = 0.0
    """The share of the training videos that is set aside to select on. With 0, none is."""
    select_on_report: bool = False
    """Let `split` choose the epoch, as the papers do. Its scores are then too high."""
    every: Count = 1
    """Validate after every such epoch, and after the first and the last."""
    protocol: ScoringProtocol = "activitynet"
    objective: Annotated[str, AfterValidator(normalise_objective)] = "cider"
    metrics: list[str] = Field(default_factory=lambda: list(METRICS))
    batch_size: Count = 32
    gpu_batch_size: Count | None = None
    """Null means four times `batch_size`, as far as 64."""
    precision: PredictionPrecision = "auto"
    """The saved model keeps it, so that it earns the same score on the same device."""

    @field_validator("metrics")
    @classmethod
    def _known(cls, metrics: list[str]) -> list[str]:
        for metric in metrics:
            if problem := metric_problem(metric):
                raise ValueError(f"there is no {problem}")
        return metrics

    @model_validator(mode="after")
    def _one_split_selects(self) -> Self:
        if self.select_on_report and self.tuning_share:
            raise ValueError(
                f"select_on_report leaves no use for tuning_share={self.tuning_share}. "
                "Set validation.tuning_share=0."
            )
        return self

    @property
    def selects(self) -> bool:
        """Whether the scores after each epoch may choose anything."""
        return bool(self.tuning_share) or self.select_on_report

    def batch_size_on(self, device_type: str) -> int:
        """A GPU takes about as long over a token for many videos as for few."""
        if device_type != "cuda":
            return self.batch_size
        return self.gpu_batch_size or max(self.batch_size, min(4 * self.batch_size, 64))

    @property
    def selection_split(self) -> str:
        """The split that is scored after each epoch."""
        return TUNING_SPLIT if self.tuning_share else self.split

    @property
    def computed(self) -> list[str]:
        """The metrics asked for, and those that the objective needs."""
        return in_metric_order({*self.metrics, *objective_weights(self.objective)})


class Resources(Settings):
    """What one run takes from Ray. Null means a fair share of what the cluster has."""

    workers: Count = 1
    cpus_per_worker: Annotated[float, Field(ge=0.01)] | None = None
    gpus_per_worker: Annotated[float, Field(ge=0, le=1)] | None = None
    autoscaled_workers: Count | None = None
    """How many such workers the cluster can grow to hold. Ray does not tell its jobs."""
    start_timeout: Positive = 900.0
    """Seconds to wait for resources that are busy, or that an autoscaler must add."""
    restarts: Annotated[int, Field(ge=0)] = 3
    """How often in a row lost workers are replaced without an epoch being finished."""

    @model_validator(mode="after")
    def _can_be_placed(self) -> Self:
        if most := self.autoscaled_workers:
            if self.cpus_per_worker is None or self.gpus_per_worker is None:
                raise ValueError("autoscaled_workers needs cpus_per_worker and gpus_per_worker")
            if self.workers > most:
                raise ValueError(f"workers={self.workers} exceeds autoscaled_workers={most}")
        if self.workers > 1 and 0 < (self.gpus_per_worker or 0) < 1:
            raise ValueError(
                "a fraction in gpus_per_worker needs workers=1: NCCL takes one rank a GPU"
            )
        return self


class Recipe(Settings):
    """One training run. Each family subclasses this, and narrows `prepare`, `model` and `loss`."""

    family: str
    dataset: Card
    prepare: Settings = Settings()
    model: Settings = Settings()
    loss: Settings = Settings()
    train: Train = Train()
    decoding: Decoding = Decoding()
    validation: Validation = Validation()
    resources: Resources = Resources()
    init_from: str | None = None
    """Start from a model, a released checkpoint, or the result of another recipe."""
    init_settings: dict[str, Any] = Field(default_factory=dict)
    """Changes to that other recipe."""
    allow: Annotated[list[Check], BeforeValidator(listed)] = Field(default_factory=list)
    """The checks that may not refuse this run. They change no result."""

    INHERITED: ClassVar[tuple[str, ...]] = ()
    """Settings that the `init_from` recipe takes from this one, so that its weights fit."""
    FITTED_ANEW: ClassVar[tuple[str, ...]] = ()
    """Those among `INHERITED` that follow the new data when a trained model is the start."""
    FIRST_DEFAULTS: ClassVar[dict[str, Any]] = {}
    """Settings whose default has changed, with the one that a job's identity still leaves out."""
    NEEDS_FEATURES: ClassVar[bool] = False
    DECODING: ClassVar[tuple[str, ...]] = ("decoding",)
    """Settings, or groups of them, that may be changed after training."""

    @model_validator(mode="after")
    def _runnable(self) -> Self:
        for split in (TRAIN_SPLIT, self.validation.split):
            if split not in self.dataset.splits:
                raise ValueError(
                    f"the data set {self.dataset.name} has no split {split}; "
                    f"it has {', '.join(self.dataset.splits)}"
                )
        if self.train.batch_size < self.resources.workers * self.train.accumulation:
            raise ValueError(
                f"train.batch_size={self.train.batch_size} is the batch over all workers, so it "
                f"cannot be split among resources.workers={self.resources.workers} "
                f"with train.accumulation={self.train.accumulation}"
            )
        if not self.dataset.has_features and not self.reads_speech:
            raise ValueError(
                f"the data set {self.dataset.name} has speech alone, which this recipe ignores"
            )
        if self.decoding.fit and not self.validation.tuning_share:
            raise ValueError(
                "decoding.fit needs held-out videos: give validation.tuning_share, "
                "or set decoding.fit=false"
            )
        if self.train.patience and not self.validation.selects:
            raise ValueError(
                f"train.patience would stop by the scores on {self.validation.split}, which is "
                "reported. Give validation.tuning_share, or set validation.select_on_report=true."
            )
        if self.train.patience and not self.keeps_best_epoch:
            raise ValueError(
                "train.patience keeps the best epoch, but decoding.fit and train.stop_after keep "
                "the last. Set decoding.fit=false and train.stop_after=null."
            )
        if self.init_settings and not self.starts_from_recipe:
            raise ValueError("init_settings needs init_from to name a recipe")
        return self

    @classmethod
    def weights_depend_on(cls, setting: str) -> bool:
        def is_among(groups: tuple[str, ...]) -> bool:
            return any(f"{setting}.".startswith(f"{group}.") for group in groups)

        return is_among(cls.INHERITED) and not is_among(cls.FITTED_ANEW)

    @property
    def keeps_best_epoch(self) -> bool:
        """Whether the run keeps its best epoch, and not its last."""
        return self.validation.selects and self.train.stop_after is None and not self.decoding.fit

    def refuse(self, check: Check, problem: str) -> None:
        """Raise `problem`, which ends with its remedy, unless the check is allowed."""
        if check not in self.allow:
            names = ",".join([*self.allow, check])
            raise InputError(f"{problem} To train all the same, add 'allow=[{names}]'.")

    def validates(self, epoch: int) -> bool:
        # The first epoch is validated, so that a run which is cut short has a scored model.
        return epoch in (1, self.train.last_epoch) or epoch % self.validation.every == 0

    @property
    def model_name(self) -> str:
        return f"{self.family}-{self.dataset.name}"

    @property
    def starts_from_recipe(self) -> bool:
        return self.init_from is not None and self.init_from.endswith(RECIPE_SUFFIXES)

    @property
    def needs_segments(self) -> bool:
        """Whether the model describes segments that it is given, instead of finding them."""
        return False

    @property
    def reads_speech(self) -> bool:
        """Whether the model takes a video's speech, where there is any."""
        return False

    def unused_settings(self) -> list[str]:
        """Settings, or groups of them, that this recipe's switches leave without effect."""
        return []

    def preparation(self) -> Settings:
        """All that assets and preparers may know of the recipe, and so the key of their cache."""
        return self.prepare


def as_stored(values: Mapping[str, Any]) -> Mapping[str, Any]:
    """The settings in a bundle or a job's state, with the defaults of the release that wrote it."""
    validation, train = values.get("validation", {}), values.get("train", {})
    if "select_on_report" in validation:
        return values
    # Before version 0.2, the reporting split chose the epoch wherever nothing else did.
    selected = not (validation.get("tuning_share") or train.get("stop_after"))
    return merge(with_stored_decoding(values), {"validation.select_on_report": selected})


def recipe_values(name: str, *changes: Mapping[str, Any], beside: Path | None = None) -> Any:
    """The unchecked settings of a recipe: its file and those it extends, then each of `changes`."""
    values: dict[str, Any] = {}
    layers = _layers(catalog.find("trainers", name, beside), seen=())
    for layer, path in [*layers, *((change, None) for change in changes)]:
        # A new card replaces the old one whole, so it goes before any change to it.
        for key, value in sorted(layer.items(), key=lambda item: item[0] != "dataset"):
            if key == "dataset" and isinstance(value, str):
                values["dataset"] = card_values(value, {}, path)
            elif key == "init_from" and isinstance(value, str):
                values["init_from"] = _locate_start(value, path)
            elif key == "init_from" and value is None:
                values.update(init_from=None, init_settings={})
            else:
                values = merge(values, {key: value})
    given = flatten(values)
    # Early stopping needs videos to stop by, and the reporting split's must be asked for.
    if given.get("train.patience") and not given.get("validation.select_on_report"):
        values = merge({"validation": {"tuning_share": TUNING_SHARE}}, values)
    return values


def _layers(path: Path, seen: tuple[Path, ...]) -> list[tuple[Mapping[str, Any], Path | None]]:
    if path in seen:
        raise InputError(f"the recipe {path} extends itself")
    content = catalog.read_yaml(path)
    parent = content.pop("extends", None)
    if parent is None:
        return [(content, path)]
    return [*_layers(catalog.find("trainers", str(parent), path), (*seen, path)), (content, path)]


def _locate_start(start: str, beside: Path | None) -> str:
    if start.startswith(MODEL_URIS):
        return start
    path = user_path(start)
    if path.is_dir() or (path.is_file() and path.suffix in CHECKPOINT_SUFFIXES):
        return str(path.resolve())
    is_path = "/" in start or path.suffix in CHECKPOINT_SUFFIXES
    if is_path and path.suffix not in RECIPE_SUFFIXES:
        raise InputError(
            f"init_from={start}: there is no such bundle folder or .pth checkpoint file"
        )
    return str(catalog.find("trainers", start, beside))
