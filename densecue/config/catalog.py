"""Find cards, recipes and spaces by name or path, and read their YAML."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from pathlib import Path
from typing import Any, Literal

import yaml

from densecue import plugins
from densecue.errors import InputError, suggest
from densecue.files import read_bytes, user_path

Folder = Literal["datasets", "trainers", "tune_spaces"]
_KINDS = {"datasets": "data set card", "trainers": "recipe", "tune_spaces": "search space"}
_PACKAGE = Path(__file__).resolve().parent.parent
_read_so_far: ContextVar[dict[Path, dict[str, Any]]] = ContextVar("read_so_far")


class _Loader(yaml.SafeLoader):
    """Safe YAML in which `1e-4` is a number, `010` is ten and a repeated key is an error."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for key, _ in node.value:
            if keys.count(key.value) > 1:
                raise yaml.MarkedYAMLError(
                    problem=f"the key {key.value!r} appears twice", problem_mark=key.start_mark
                )
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789"
)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
_Loader.add_constructor(
    "tag:yaml.org,2002:int",
    lambda _, node: int(node.value) if re.fullmatch(r"[-+]?\d+", node.value) else node.value,
)
_UNREADABLE = (yaml.YAMLError, ValueError, RecursionError)


def _load(text: str | bytes) -> Any:
    content = yaml.load(text, _Loader)
    for name, count in Counter(_dotted_names(content)).items():
        if count > 1:
            raise ValueError(f"{name} appears twice")
    return content


def _dotted_names(content: Any) -> Iterator[str]:
    for key, value in content.items() if isinstance(content, dict) else ():
        yield from [f"{key}.{inner}" for inner in _dotted_names(value)] or [str(key)]


def find(folder: Folder, name: str, beside: Path | None = None) -> Path:
    """A path as given; otherwise the name in the working directory, ours, or an added family's.

    `beside` is the file that mentions the name, whose own folder is tried first.
    """
    if name.endswith((".yaml", ".yml")):
        paths = [user_path(name)]
        if beside:
            paths.insert(0, beside.parent / paths[0])
        for path in paths:
            if path.is_file():
                return path.resolve()
        raise InputError(f"the {_KINDS[folder]} {name} does not exist")
    for place in _places(folder):
        path = (place / f"{name}.yaml").resolve()
        # A user's copy may extend the shipped file of the same name.
        if path.is_file() and path != beside:
            return path
    raise InputError(f"there is no {_KINDS[folder]} named {name}. {suggest(name, names(folder))}")


def names(folder: Folder) -> list[str]:
    return sorted({path.stem for place in _places(folder) for path in place.glob("*.yaml")})


def _places(folder: Folder) -> Iterator[Path]:
    yield Path(folder)
    packaged = _PACKAGE / "_catalog"
    yield (packaged if packaged.is_dir() else _PACKAGE.parent) / folder
    yield from (package / folder for package in plugins.folders())


@contextmanager
def reading_once() -> Iterator[None]:
    """In this block each file is parsed once, so that editing it cannot change a running job."""
    token = _read_so_far.set({})
    try:
        yield
    finally:
        _read_so_far.reset(token)


def read_yaml(path: Path) -> dict[str, Any]:
    if path in (known := _read_so_far.get({})):
        return deepcopy(known[path])
    text = read_bytes(path)
    try:
        content = _load(text)
    except _UNREADABLE as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold `setting: value` lines")
    known[path] = deepcopy(content)
    return content


def parse_overrides(arguments: Sequence[str]) -> dict[str, Any]:
    """Turn `dotted.key=value` arguments into settings. Each value is read as YAML."""
    overrides = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not equals or not all(key.split(".")):
            raise InputError(f"expected dotted.key=value, got {argument!r}")
        # A path may hold " #" or ": ", which YAML would take for a comment or a mapping.
        if not text.startswith(("[", "{", "'", '"')) and re.search(r"\s|^[@%`*&!#]|:$", text):
            overrides[key] = text
            continue
        try:
            overrides[key] = _load(text)
        except _UNREADABLE:
            raise InputError(f"cannot read the value in {argument!r}") from None
    return overrides
