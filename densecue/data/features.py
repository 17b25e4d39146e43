"""Frame features as users have them: a folder with a file for each video, or one file of all."""

import re
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from densecue.data.video_files import files_under
from densecue.errors import InputError
from densecue.formats.arrays import ARRAY_FILES, BARE, ArrayFile
from densecue.formats.problems import Problems
from densecue.identifiers import matching_id

__all__ = [
    "FEATURE_SUFFIXES",
    "FeatureSource",
    "checked_features",
    "matching_id",
    "open_features",
    "read_feature_file",
]

FEATURE_SUFFIXES = tuple(ARRAY_FILES)

# Names that say what an array is, and not whose it is.
_GENERIC_NAME = re.compile(r"arr_0|data|x|(\w+_)?(feat|feature|emb|embed|embedding)s?", re.I)


def checked_features(values: Any) -> np.ndarray:
    """Finite features of shape (frames, width), as float16 if they were, else as float32."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError):
        raise InputError("the features are not a rectangular array of numbers") from None
    if array.dtype.kind not in "fiu":
        raise InputError(f"the features have type {array.dtype}, not numbers")
    if array.ndim != 2 or 0 in array.shape:
        raise InputError(f"the features have shape {array.shape}, not (frames, width)")
    half = array.dtype.kind == "f" and array.dtype.itemsize == 2
    with np.errstate(over="ignore"):
        array = np.ascontiguousarray(array, np.float16 if half else np.float32)
    finite = np.isfinite(array).all(axis=1)
    if not finite.all():
        raise InputError(f"the features hold NaN or infinity, first at frame {finite.argmin()}")
    return array


class FeatureSource(ABC):
    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    @abstractmethod
    def ids(self) -> Collection[str]: ...

    @abstractmethod
    def read(self, video_id: str) -> np.ndarray: ...

    @abstractmethod
    def stamp(self) -> list[Any]:
        """Names, sizes and times, which tell that files changed without reading them."""


class _Folder(FeatureSource):
    def __init__(self, path: Path, suffix: str) -> None:
        super().__init__(path)
        self._suffix = suffix

    @cached_property
    def ids(self) -> dict[str, list[Path]]:
        """A file's name is its id. Where several subfolders have that name, its path is."""
        files = defaultdict(list)
        for file in files_under(self.path):
            name = file.stem.removesuffix(self._suffix)
            if file.suffix.lower() in ARRAY_FILES and name + self._suffix == file.stem:
                files[file.parent.relative_to(self.path), name].append(file)
        places = Counter(name for _, name in files)
        return {
            name if places[name] == 1 else (folder / name).as_posix(): found
            for (folder, name), found in files.items()
        }

    def read(self, video_id: str) -> np.ndarray:
        file, *others = self.ids[video_id]
        if others:
            raise InputError(f"both {file} and {others[0].name} hold its features; keep one")
        arrays = ARRAY_FILES[file.suffix.lower()](file)
        return _features_among(arrays, list(arrays.dimensions))

    def stamp(self) -> list[Any]:
        return [(id_, _stamp(f)) for id_, files in self.ids.items() for f in files if f.exists()]


class _File(FeatureSource):
    @cached_property
    def _arrays(self) -> ArrayFile:
        return ARRAY_FILES[self.path.suffix.lower()](self.path)

    @cached_property
    def ids(self) -> dict[str, list[str]]:
        """The names of each video's arrays. A file of one unnamed video goes by its own name."""
        dimensions = self._arrays.dimensions
        matrices = [name for name, count in dimensions.items() if count == 2]
        generic = [name for name in matrices if _GENERIC_NAME.fullmatch(name)]
        if BARE in dimensions or "features" in matrices or (generic and len(matrices) == 1):
            return {self.path.stem: list(dimensions)}
        names = defaultdict(list)
        for name in dimensions:
            names[name.partition("/")[0] if self._arrays.has_groups else name].append(name)
        return dict(names)

    def read(self, video_id: str) -> np.ndarray:
        return _features_among(self._arrays, self.ids[video_id])

    def stamp(self) -> list[Any]:
        return [_stamp(self.path)]


class BlankFeatures(FeatureSource):
    """One empty frame for each video of a card that has speech alone."""

    def __init__(self, path: Path, ids: Collection[str]) -> None:
        super().__init__(path)
        self._ids = set(ids)

    @property
    def ids(self) -> Collection[str]:
        return self._ids

    def read(self, video_id: str) -> np.ndarray:
        return blank_features()

    def stamp(self) -> list[Any]:
        return []


def blank_features() -> np.ndarray:
    return np.zeros((1, 1), np.float32)


def _features_among(arrays: ArrayFile, names: Sequence[str]) -> np.ndarray:
    """Of one video's arrays: the only one, the only matrix, or the one called `features`."""
    matrices = [name for name in names if arrays.dimensions[name] == 2]
    named = [name for name in matrices if name.rpartition("/")[2] == "features"]
    for candidates in (names, matrices, named):
        if len(candidates) == 1:
            return checked_features(arrays.read(candidates[0]))
    raise InputError(
        f"{arrays.path} holds the arrays {list(names[:10])}; name the one of shape "
        "(frames, width) `features`"
    )


def _stamp(file: Path) -> tuple[str, int, int]:
    status = file.stat()
    return file.name, status.st_size, status.st_mtime_ns


def open_features(path: Path, suffix: str = "") -> FeatureSource:
    """Of a folder, only the files whose names end in `suffix`, which is no part of their ids."""
    if path.is_dir():
        return _Folder(path, suffix)
    if path.suffix.lower() in ARRAY_FILES:
        return _File(path)
    raise InputError(f"{path} is neither a folder nor a file of features: {', '.join(ARRAY_FILES)}")


def read_feature_file(path: Path) -> dict[str, np.ndarray]:
    """Every video of one file, checked. A bare array is keyed by the file's stem."""
    source, problems, features = open_features(path), Problems(path), {}
    if not source.ids:
        raise InputError(f"{path} holds no features")
    for video_id in source.ids:
        with problems.at(f"video {video_id}"):
            features[video_id] = source.read(video_id)
    problems.raise_any()
    return features
