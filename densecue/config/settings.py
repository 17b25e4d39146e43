"""The base of all settings, and the dotted names that address them."""

from collections.abc import Mapping
from typing import Annotated, Any, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from densecue.errors import InputError, raise_problems, suggest

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Probability = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
# What other libraries call our settings, where the spelling is too far off to suggest them.
_OTHER_WORDS = {
    "learning_rate": "lr",
    "bs": "batch_size",
    "wd": "weight_decay",
    "early_stopping": "patience",
    "interval": "every",
    "lr_scheduler": "schedule",
    **dict.fromkeys(("max_epochs", "num_epochs", "num_train_epochs"), "epochs"),
    **dict.fromkeys(("max_grad_norm", "grad_clip", "gradient_clip_val"), "clip_norm"),
    **dict.fromkeys(("gradient_accumulation_steps", "accumulate_grad_batches"), "accumulation"),
}


def listed(value: Any) -> Any:
    """A setting that takes several values may be given one."""
    return [value] if isinstance(value, str) else value


class Settings(BaseModel):
    """Immutable settings that refuse unknown keys and values of the wrong type."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any], source: str, prefix: str = "") -> Self:
        """Check `values`. Errors name `source` and the setting, with `prefix` before it."""
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            raise_problems(source, [_describe(cls, e, prefix) for e in error.errors()])
            raise

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


def _describe(settings: type[Settings], error: Mapping[str, Any], prefix: str) -> str:
    name = prefix + ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        name = next(iter(flatten({name: error["input"]})), name)
        return f"unknown setting {name}. {_hint(name, [prefix + n for n in _names(settings)])}"
    if error["type"] == "missing":
        return f"{name} is required"
    if error["type"] == "model_type":
        return f"{name} is a group of settings, and cannot be {error['input']!r}"
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if isinstance(error["input"], dict):
        return f"{name.rstrip('.')}: {message}" if name else message
    return f"{name}={error['input']!r}: {message}"


def _hint(name: str, known: list[str]) -> str:
    group, _, word = name.rpartition(".")
    word = _OTHER_WORDS.get(word, word)
    if f"{group}.{word}" in known:
        return f"Did you mean {group}.{word}?"
    misplaced = [other for other in known if other.endswith(f".{word}")]
    if misplaced:
        return f"Did you mean {' or '.join(misplaced)}?"
    hint = suggest(name, known)
    return hint if hint.endswith("?") else "docs/settings.md lists the settings."


def _names(settings: type[Settings]) -> list[str]:
    names = []
    for name, field in settings.model_fields.items():
        kinds = (field.annotation, *get_args(field.annotation))
        groups = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Settings)]
        names += [f"{name}.{inner}" for inner in _names(groups[0])] if groups else [name]
    return names


def flatten(values: Mapping[str, Any]) -> dict[str, Any]:
    """`{"a": {"b": 1}}` becomes `{"a.b": 1}`."""
    flat = {}
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            flat.update({f"{key}.{inner}": leaf for inner, leaf in flatten(value).items()})
        else:
            flat[str(key)] = value
    return flat


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `base` with `changes`, whose keys may be nested or dotted."""
    merged = dict(base)
    for key, value in changes.items():
        head, dot, rest = str(key).partition(".")
        if dot:
            value = {rest: value}
        if isinstance(value, Mapping):
            inner = merged.get(head)
            value = merge(inner if isinstance(inner, Mapping) else {}, value)
        merged[head] = value
    return merged


def lookup(values: Mapping[str, Any], dotted: str) -> Any:
    found: Any = values
    for key in dotted.split("."):
        if not isinstance(found, Mapping) or key not in found:
            raise InputError(f"unknown setting {dotted}. {_hint(dotted, list(flatten(values)))}")
        found = found[key]
    return found
