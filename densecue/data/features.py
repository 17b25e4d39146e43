"""Frame features as users have them: a folder with a file for each video, or one file of all."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from densecue.data.video_files import files_under
from densecue.errors import InputError
from densecue.formats.arrays import (
    ARRAY_FILES,
    BARE,
    HDF5_SUFFIXES,
    StoredArray,
    frames_shape,
    list_arrays,
    load_array,
)

FEATURE_SUFFIXES = tuple(ARRAY_FILES)

# Names that say what an array is, and not whose it is.
_GENERIC_NAME = re.compile(r"arr_0|data|x|(\w+_)?(feat|feature|emb|embed|embedding)s?", re.I)
# Names of the arrays that are saved beside features.
_SIDE_NAME = re.compile(
    r"(.*[_/])?(time|timestamp|span|segment|window|mask|label|index|indice|idx|length|boxe|fps)s?"
    r"(_(ms|s|sec|seconds))?",
    re.I,
)
_VIDEOS_COMPARED = 8
_TRANSPOSED = "(width, frames). Save them transposed, as (frames, width)"


def checked_features(values: Any) -> np.ndarray:
    """Finite features of shape (frames, width), as float16 if they were, else as float32."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError):
        raise InputError("the features are not a rectangular array of numbers") from None
    if array.dtype.kind not in "fiu":
        raise InputError(f"the features have type {array.dtype}, not numbers")
    if len(frames_shape(array.shape)) != 2 or 0 in array.shape:
        advice = "; pool them to one vector a frame" if array.ndim > 2 and array.size else ""
        raise InputError(f"the features have shape {array.shape}, not (frames, width){advice}")
    array = array.reshape(frames_shape(array.shape))
    half = array.dtype.kind == "f" and array.dtype.itemsize == 2
    with np.errstate(over="ignore"):
        array = np.ascontiguousarray(array, np.float16 if half else np.float32)
    finite = np.isfinite(array).all(axis=1)
    if not finite.all():
        raise InputError(f"the features hold NaN or infinity, first at frame {finite.argmin()}")
    return array


def without_padding(features: np.ndarray, duration: float | None, fps: float | None) -> np.ndarray:
    """Without the rows, at one end, that bring a video to the length of a batch.

    Rows stand for equal parts of the duration, so padding would move every frame in time. Equal
    rows beyond the duration at `fps` are padding. Where that is not known, blank rows are.
    """
    after, before = _equal_rows(features[::-1]), _equal_rows(features)
    if duration and fps:
        excess = len(features) - max(1, round(duration * fps))
        if excess > 1 and max(after, before) > 1:
            count = min(excess, max(after, before))
            return features[:-count] if after >= before else features[count:]
        return features
    # A blank row is all zeros, or all one negative number.
    is_blank = (features == features[:, :1]).all(axis=1) & (features[:, 0] <= 0)
    # Blank rows that also occur within the video are data, as in one-hot features.
    if is_blank[-1] and after and is_blank.sum() <= 1.1 * after + is_blank[0]:
        return features[:-after]
    # Optical flow and differences start with one row of zeros.
    return features[before:] if is_blank[0] and 1 < before == is_blank.sum() else features


def _equal_rows(features: np.ndarray) -> int:
    """How many rows at the start equal the first, or 0 if all do."""
    return int((features != features[0]).any(axis=1).argmax())


def require_width(features: np.ndarray, width: int, origin: str) -> None:
    """`origin` says whose width it is, as in "the model's are"."""
    if features.shape[1] != width:
        cause = f". They seem to be {_TRANSPOSED}" if len(features) == width else ""
        raise InputError(f"its features are {features.shape[1]} wide, but {origin} {width}{cause}")


def blank_features() -> np.ndarray:
    return np.zeros((1, 1), np.float32)


class FeatureSource:
    """Of a folder, only the files whose names end in `suffix` count. It is no part of their ids."""

    def __init__(self, path: Path, suffix: str = "", by_path: bool = False) -> None:
        self.path, self._suffix, self._by_path = path, suffix, by_path

    @cached_property
    def ids(self) -> Collection[str]:
        return self._files if self.path.is_dir() else self._arrays

    @cached_property
    def _files(self) -> dict[str, list[Path]]:
        """A file's name is its id. With `by_path`, or if it has a namesake, its path is."""
        files = defaultdict(list)
        for file in files_under(self.path):
            name = file.stem.removesuffix(self._suffix)
            if file.suffix.lower() in ARRAY_FILES and name + self._suffix == file.stem:
                files[file.parent.relative_to(self.path), name].append(file)
        places = Counter(name for _, name in files)
        return {
            (folder / name).as_posix() if self._by_path or places[name] > 1 else name: found
            for (folder, name), found in files.items()
        }

    @cached_property
    def _arrays(self) -> dict[str, dict[str, StoredArray]]:
        """Those of each video in one file. A file of one unnamed video goes by its own name."""
        arrays = list_arrays(self.path)
        matrices = _matrices(arrays)
        is_one = len(matrices) == 1 and _GENERIC_NAME.fullmatch(matrices[0])
        if BARE in arrays or "features" in matrices or is_one:
            return {self.path.stem: arrays}
        has_groups = self.path.suffix.lower() in HDF5_SUFFIXES
        videos: dict[str, dict[str, StoredArray]] = {}
        for name, array in arrays.items():
            videos.setdefault(name.partition("/")[0] if has_groups else name, {})[name] = array
        return videos

    def read(self, video_id: str) -> np.ndarray:
        if not self.path.is_dir():
            return _features_among(self.path, self._arrays[video_id])
        file, *others = self._files[video_id]
        if others:
            raise InputError(f"both {file} and {others[0].name} hold its features; keep one")
        return _features_among(file, list_arrays(file))

    def stamp(self) -> list[Any]:
        """Names, sizes and times, which tell that files changed without reading them."""
        if not self.path.is_dir():
            return [_stamp(self.path)]
        return [(id_, _stamp(f)) for id_, files in self._files.items() for f in files if f.exists()]

    def require_layout(self, ids: Iterable[str], has_rate: bool = False) -> None:
        """Refuse what shows only across videos that all have the same number of rows."""
        shapes, repeats = [], []
        for video_id in islice(ids, _VIDEOS_COMPARED):
            with suppress(InputError):  # The fault is named when the video itself is read.
                features = without_padding(self.read(video_id), None, None)
                shapes.append(features.shape)
                last = _equal_rows(features[::-1])
                if last > 2 and len(np.unique(features, axis=0)) + last > len(features):
                    repeats.append(last)
        rows, widths = {shape[0] for shape in shapes}, {shape[1] for shape in shapes}
        if len(rows) != 1:
            return
        subject = f"{self.path}: every array has {min(rows)} rows"
        # One odd video among many of one shape is a fault of that video.
        if len(widths) > max(1, len(shapes) / 2) and min(rows) > 1:
            raise InputError(
                f"{subject} and the widths differ, so the features seem to be {_TRANSPOSED}"
            )
        if not has_rate and len(set(repeats)) > 1 and 2 * len(repeats) >= len(shapes):
            raise InputError(
                f"{subject}, and many end in copies of one row, so they seem to be padded. Set "
                "dataset.features.fps, which tells where each video ends."
            )

    def unread_advice(self) -> str:
        """For a message that features are missing: the kind of file that was passed over."""
        files = files_under(self.path) if self.path.is_dir() and not self.ids else []
        unread = Counter(f.suffix for f in files if f.suffix.lower() not in ARRAY_FILES)
        known = f"features are read from {', '.join(ARRAY_FILES)}"
        return f". Its files end in {unread.most_common(1)[0][0]!r}, and {known}" if unread else ""


class BlankFeatures(FeatureSource):
    """One empty frame for each video of a card that has speech alone."""

    def __init__(self, path: Path, ids: Collection[str]) -> None:
        super().__init__(path)
        self.ids = set(ids)

    def read(self, video_id: str) -> np.ndarray:
        return blank_features()


def _matrices(arrays: Mapping[str, StoredArray]) -> list[str]:
    """An array of more axes counts, so that a matrix of times is never taken in its place."""
    return [n for n, a in arrays.items() if len(a.shape) > 1 and not _SIDE_NAME.fullmatch(n)]


def _features_among(path: Path, arrays: Mapping[str, StoredArray]) -> np.ndarray:
    """Of one video's arrays: the only one, the one called `features`, or the only matrix."""
    named = [name for name in arrays if name.rpartition("/")[2] == "features"]
    for names in (list(arrays), named, _matrices(arrays)):
        if len(names) == 1:
            return checked_features(load_array(path, arrays[names[0]]))
    advice = "name the one of shape (frames, width) `features`"
    raise InputError(f"{path} holds the arrays {list(arrays)[:10]}; {advice}")


def _stamp(file: Path) -> tuple[str, int, int]:
    status = file.stat()
    return file.name, status.st_size, status.st_mtime_ns


def open_features(path: Path, suffix: str = "", by_path: bool = False) -> FeatureSource:
    if not path.is_dir() and path.suffix.lower() not in ARRAY_FILES:
        known = ", ".join(ARRAY_FILES)
        raise InputError(f"{path} is neither a folder nor a file of features: {known}")
    return FeatureSource(path, suffix, by_path)
