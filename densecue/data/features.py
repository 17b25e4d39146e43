"""Frame features as users have them: a folder of `.npy` files, or one `.pth` file."""

import pickle
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Container
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from densecue.errors import InputError


def matching_id(video_id: str, known: Container[str]) -> str | None:
    """The id as `known` spells it. Releases of one data set disagree on the prefix `v_`."""
    spellings = (video_id, video_id.removeprefix("v_"), f"v_{video_id}")
    return next((spelling for spelling in spellings if spelling in known), None)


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
    def ids(self) -> Container[str]: ...

    @abstractmethod
    def read(self, video_id: str) -> np.ndarray: ...

    @abstractmethod
    def stamp(self) -> list[Any]:
        """Names, sizes and times, which tell that files changed without reading them."""


class _Folder(FeatureSource):
    @cached_property
    def ids(self) -> dict[str, Path]:
        return {file.stem: file for file in self.path.iterdir() if file.suffix.lower() == ".npy"}

    def read(self, video_id: str) -> np.ndarray:
        file = self.ids[video_id]
        try:
            with file.open("rb") as stream:
                values = np.lib.format.read_array(stream, allow_pickle=False)
        except Exception as error:  # A damaged header can raise almost anything.
            raise InputError(f"{file} is not a readable .npy array: {error}") from None
        return checked_features(values)

    def stamp(self) -> list[Any]:
        return [_stamp(file) for file in sorted(self.ids.values()) if file.exists()]


class _TorchFile(FeatureSource):
    @cached_property
    def ids(self) -> dict[str, Any]:
        import torch

        try:
            mappable = zipfile.is_zipfile(self.path)
            content = torch.load(self.path, map_location="cpu", weights_only=True, mmap=mappable)
        except pickle.UnpicklingError:
            raise InputError(
                f"{self.path} is damaged or holds more than tensors. Other objects are not "
                "loaded, since they could run code: save it as {id: tensor}."
            ) from None
        except Exception as error:  # A damaged archive can raise almost anything.
            raise InputError(f"{self.path} is not a readable PyTorch file: {error}") from None
        if not isinstance(content, dict):
            raise InputError(f"{self.path} holds a {type(content).__name__}, not {{id: tensor}}")
        return {str(video_id): tensor for video_id, tensor in content.items()}

    def read(self, video_id: str) -> np.ndarray:
        import torch

        tensor = self.ids[video_id]
        if not isinstance(tensor, torch.Tensor):
            raise InputError(f"the features are a {type(tensor).__name__}, not a tensor")
        tensor = tensor.detach()
        return checked_features(tensor.float() if tensor.dtype == torch.bfloat16 else tensor)

    def stamp(self) -> list[Any]:
        return [_stamp(self.path)]


def _stamp(file: Path) -> tuple[str, int, int]:
    status = file.stat()
    return file.name, status.st_size, status.st_mtime_ns


def open_features(path: Path) -> FeatureSource:
    if path.is_dir():
        return _Folder(path)
    if path.suffix in (".pth", ".pt"):
        return _TorchFile(path)
    raise InputError(f"{path} is neither a folder of .npy files nor a .pth file")
