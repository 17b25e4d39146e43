"""Data set cards, and the settings for captions with no trained model."""

import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from densecue.config import catalog
from densecue.config.file_format import AS_FOUND, FileFormat
from densecue.config.settings import Count, NonNegative, Positive, Seed, Settings, listed, merge
from densecue.files import user_path

TRAIN_SPLIT = "train"
HELD_OUT_SPLIT = "val"
TIMM = "timm/"
"""Starts the name of a timm encoder. Any other but SigLIP is open_clip's `MODEL/WEIGHTS`."""
SIGLIP = "google/siglip"
DEFAULT_ENCODER = "ViT-L-14-quickgelu/openai"
CPU_ENCODER = "google/siglip2-base-patch16-224"
"""For a folder of videos where there is no GPU, on which the default would be slow."""
NO_FEATURES = "none"
"""The encoder of a card with speech alone."""
GENERATED = "generated"
"""The folder in the cache that holds generated data sets."""
SpeechSource = Literal["files", "embedded", "whisper"]
DataCheck = Literal[
    "frame_count", "zero_features", "late_speech", "speech_language", "speech_repeats_annotations"
]
# A name becomes part of file names and of a registered model's URI.
_NOT_IN_NAMES = re.compile(r"""[!"#$%'*/:;<=>?@\[\\\]^`{|}~\x00-\x1f\x7f-\x9f\ud800-\udfff]+""")
_LONGEST_NAME_BYTES = 200


def name_from(text: str) -> str:
    """The closest name that a data set may have. It is empty if nothing of the text can stay."""
    name = _NOT_IN_NAMES.sub("-", unicodedata.normalize("NFC", text)).lstrip(".- ")
    return name.encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore").rstrip()


def _data_set_name(name: Any) -> str:
    # YAML reads a name such as 2024 as a number.
    name = str(name) if type(name) is int else name
    if not isinstance(name, str):
        raise ValueError("a name is text, so put it in quotes")
    name = unicodedata.normalize("NFC", name)
    if not name or name != name_from(name):
        raise ValueError(
            "a name may have letters and digits of any script, inner spaces and the signs "
            f"_.-+,&() in up to {_LONGEST_NAME_BYTES} bytes, and cannot start with a dot or a "
            f"dash. Try {name_from(name) or 'videos'!r}."
        )
    return name


def _split_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", name):
        raise ValueError("a split's name has the letters A to Z and digits, with _ . or - inside")
    return name


def _absolute(path: str) -> str:
    # Ray's workers do not share the working directory.
    return path and str(user_path(path).absolute())


def _absolute_if_local(name: str) -> str:
    path = user_path(name)
    # A bare word is one of open_clip's tags, even beside a folder of that name.
    is_local = path.is_file() or (path / "config.json").is_file()
    return _absolute(name) if is_local else name


ModelName = Annotated[str, AfterValidator(_absolute_if_local)]
SplitName = Annotated[str, AfterValidator(_split_name)]


class Features(Settings):
    path: str = "features"
    """A folder with a file for each video, or one file of them all."""
    suffix: str = ""
    """What follows the id in the names of a folder's files, such as `_clip`. Others are left."""
    encoder: str = "unknown"
    width: Count | None = None
    fps: Positive | None = None
    normalized: bool | None = None
    """Whether each frame has unit length. If true, those that do not are scaled to it."""


class Transcription(Settings):
    """Where the speech of a video comes from."""

    speech: list[SpeechSource] = ["files", "embedded"]  # noqa: RUF012 (pydantic copies it)
    """The first of these that a video has."""
    whisper_model: ModelName = "openai/whisper-small"
    language: str | None = None

    @field_validator("speech", mode="before")
    @classmethod
    def _one_source_or_several(cls, speech: Any) -> Any:
        return [] if speech in (None, "none") else listed(speech)


class Videos(Transcription):
    """Video files, from which `prepare` extracts the features and the speech."""

    path: str = "videos"


class TextEncoder(Settings):
    """How captions are placed in the space of the frame features."""

    kind: Literal["open_clip", "siglip", "aligned", "word_vectors"] = "aligned"
    clip_model: str = "ViT-L-14-quickgelu"
    """For `siglip`, its whole name."""
    clip_weights: ModelName = "openai"
    """One of open_clip's tags, or a checkpoint file."""
    sentence_model: ModelName = "sentence-transformers/all-MiniLM-L6-v2"
    ridge_penalty: Positive = 1.0
    word_vectors: str = "words.json"
    """A JSON file of `{word: vector}`."""

    @property
    def frame_encoder(self) -> str | None:
        """The one that this text tower was trained with, if it is a tower."""
        towers = {"open_clip": f"{self.clip_model}/{self.clip_weights}", "siglip": self.clip_model}
        return towers.get(self.kind)


class Generator(Settings):
    """The size and seed of the synthetic demo data."""

    seed: Seed = 0
    train_videos: Count = 480
    val_videos: Count = 61


class Card(Settings):
    name: Annotated[str, BeforeValidator(_data_set_name)]
    source: str = ""
    """Where a user gets the files. Shown when one is missing."""
    synthetic: bool = False
    root: Annotated[str, AfterValidator(_absolute)] = ""
    """The folder that the card's other paths start from."""
    splits: dict[SplitName, Annotated[list[str], Field(min_length=1)]]
    """Annotation files by split. `file#subset` takes one subset of a file that has several."""
    holdout: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The share of the videos that goes to `val`, where it names the same files as `train`."""
    annotation_format: FileFormat = AS_FOUND
    videos: Videos | None = None
    features: Features = Features()
    speech: str | None = None
    speech_format: FileFormat = AS_FOUND
    text_encoder: TextEncoder = TextEncoder()
    missing_features: Literal["error", "skip"] = "error"
    max_videos: Count | None = None
    """Use only the first videos of each split, for a quick trial run."""
    generator: Generator | None = None
    allow: Annotated[list[DataCheck], BeforeValidator(listed)] = Field(default_factory=list)
    """Checks of the data that are switched off."""

    @model_validator(mode="before")
    @classmethod
    def _defaults_for_videos(cls, values: Any) -> Any:
        if not isinstance(values, dict) or values.get("videos") is None:
            return values
        if isinstance(values["videos"], str):
            values = {**values, "videos": {"path": values["videos"]}}
        features, text = values.get("features", {}), values.get("text_encoder", {})
        if not isinstance(features, dict) or not isinstance(text, dict):
            return values
        defaults = {"encoder": DEFAULT_ENCODER, "fps": 1, "normalized": True}
        features = features | {k: v for k, v in defaults.items() if features.get(k) is None}
        model, _, weights = str(features["encoder"]).partition("/")
        if str(features["encoder"]).startswith(SIGLIP):
            text = {"kind": "siglip", "clip_model": features["encoder"], **text}
        elif weights and f"{model}/" != TIMM:
            weights = _absolute_if_local(weights)
            features["encoder"] = f"{model}/{weights}"
            text = {"kind": "open_clip", "clip_model": model, "clip_weights": weights, **text}
        return {**values, "features": features, "text_encoder": text}

    @field_validator("features", mode="before")
    @classmethod
    def _null_for_speech_alone(cls, features: Any) -> Any:
        return {"encoder": NO_FEATURES} if features is None else features

    @field_validator("splits", mode="before")
    @classmethod
    def _one_file_or_several(cls, splits: Any) -> Any:
        if not isinstance(splits, dict):
            return splits
        return {k: listed(v) for k, v in splits.items() if v is not None}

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
        if not self.has_features and (self.videos or not self.speech):
            raise ValueError("a card without features needs `speech`, and cannot have `videos`")
        parts = [self.splits.get(name) for name in (TRAIN_SPLIT, HELD_OUT_SPLIT)]
        if self.holdout and all(parts) and parts[0] != parts[1]:
            raise ValueError(
                "holdout divides one set of annotations, but train and val name different files. "
                "Set dataset.holdout=null to use each whole."
            )
        return self

    @model_validator(mode="after")
    def _extractable(self) -> Self:
        if self.videos is None:
            return self
        encoder, text = self.features.encoder, self.text_encoder
        if self.features.suffix:
            raise ValueError("features.suffix is for ready features, and cannot go with `videos`")
        if not is_extractable(encoder):
            raise ValueError(
                f"features.encoder={encoder} must be timm/NAME, {SIGLIP}-NAME, or open_clip's "
                f"MODEL/WEIGHTS such as {DEFAULT_ENCODER}"
            )
        if text.frame_encoder not in (None, encoder):
            raise ValueError(
                f"the text encoder {text.frame_encoder} does not belong to "
                f"features.encoder={encoder}. Set dataset.text_encoder.kind=aligned."
            )
        return self

    def mismatches(self, recorded_encoder: str | None = None) -> list[str]:
        """Why the text encoder does not fit the features. No error, since bundles hold cards."""
        encoder, tower = recorded_encoder or self.features.encoder, self.text_encoder.frame_encoder
        if not tower or encoder in (tower, "unknown", NO_FEATURES):
            return []
        return [
            f"the text encoder {tower} does not belong to the features, which are of "
            f"{encoder}, so captions would be retrieved at random. Set dataset.text_encoder's "
            "clip_model and clip_weights to match, or its kind to aligned."
        ]

    @property
    def has_features(self) -> bool:
        return self.features.encoder != NO_FEATURES

    @property
    def has_speech(self) -> bool:
        return bool(self.speech or (self.videos and self.videos.speech))

    @property
    def label(self) -> str:
        return f"{self.name} (synthetic)" if self.synthetic else self.name

    @property
    def features_path(self) -> Path:
        return self.path(self.features.path)

    @property
    def videos_folder(self) -> Path:
        assert self.videos is not None
        return self.path(self.videos.path)

    def path(self, relative: str) -> Path:
        return Path(self.root) / user_path(relative)


def is_extractable(encoder: str) -> bool:
    """Whether the name has the form of one that frames can be encoded with."""
    return all(encoder.partition("/"))


def card_values(name: str, changes: Mapping[str, Any], beside: Path | None = None) -> Any:
    """The unchecked settings of a card, with `changes` applied."""
    path = catalog.find("datasets", name, beside)
    values = merge({"name": name_from(path.stem)}, catalog.read_yaml(path))
    if not values.get("generator"):
        values.setdefault("root", str(path.parent))
    if isinstance(values.get("videos"), str):
        # Spelled out, or a change such as videos.speech would replace the path.
        values["videos"] = {"path": values["videos"]}
    return merge(values, changes)


def load_card(name: str, changes: Mapping[str, Any] | None = None) -> Card:
    return Card.parse(card_values(name, changes or {}), f"card {name}", prefix="dataset.")


class Drafting(Settings):
    describer: ModelName = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
    """Any of transformers' image-text-to-text models."""
    prompt: str | None = None
    """Null asks a chat model for one sentence, and gives any other no text."""
    max_tokens: Count = 48
    language: str | None = None
    frames: Count = 2
    """Shown to the describer for each scene."""
    candidates: Count = 4
    judge: ModelName | None = CPU_ENCODER
    """The SigLIP model that chooses among the candidates. With none, there is only one."""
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
