"""Named arrays in `.npy`, `.npz`, PyTorch and HDF5 files. No file can run code or name another."""

import math
import pickle
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np

from densecue.errors import InputError
from densecue.formats.limits import MAX_FEATURE_BYTES
from densecue.formats.problems import shown

BARE = ""
"""The name of an array that has none."""


def _check_size(shape: Sequence[int], item_bytes: int) -> None:
    """A few bytes of header can ask for any amount of memory."""
    if math.prod(shape) * item_bytes > MAX_FEATURE_BYTES:
        raise InputError(
            f"the features have shape {tuple(shape)}, past the limit of "
            f"{MAX_FEATURE_BYTES // 2**30} GiB for a video"
        )


class ArrayFile(ABC):
    kind: str
    has_groups = False

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def dimensions(self) -> dict[str, int]:
        """Each array's name and number of dimensions. `/` joins HDF5's groups and members."""
        with self._reading():
            return self._dimensions()

    def read(self, name: str) -> Any:
        with self._reading():
            return self._read(name)

    @abstractmethod
    def _dimensions(self) -> dict[str, int]: ...

    @abstractmethod
    def _read(self, name: str) -> Any: ...

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # A damaged file can raise almost anything.
            raise InputError(f"{self.path} is not a readable {self.kind}: {error}") from None


def _npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    npy = np.lib.format
    read = (
        npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    )
    shape, _, dtype = read(stream)
    return shape, dtype


def _npy_array(stream: IO[bytes]) -> np.ndarray:
    shape, dtype = _npy_header(stream)
    _check_size(shape, dtype.itemsize)
    stream.seek(0)
    return np.lib.format.read_array(stream, allow_pickle=False)


class _Npy(ArrayFile):
    kind = ".npy array"

    def _dimensions(self) -> dict[str, int]:
        return {BARE: 2}  # Being the only one, it is taken whatever its shape.

    def _read(self, name: str) -> np.ndarray:
        with self.path.open("rb") as stream:
            return _npy_array(stream)


class _Npz(ArrayFile):
    kind = ".npz archive"

    @cached_property
    def _archive(self) -> zipfile.ZipFile:
        return zipfile.ZipFile(self.path)

    def _dimensions(self) -> dict[str, int]:
        dimensions = {}
        for member in self._archive.namelist():
            if member.endswith(".npy"):
                with self._archive.open(member) as stream:
                    dimensions[member.removesuffix(".npy")] = len(_npy_header(stream)[0])
        return dimensions

    def _read(self, name: str) -> np.ndarray:
        with self._archive.open(f"{name}.npy") as stream:
            return _npy_array(stream)


class _Torch(ArrayFile):
    kind = "PyTorch file"

    @cached_property
    def _content(self) -> dict[str, Any]:
        import torch

        mappable = zipfile.is_zipfile(self.path)
        if mappable:
            # Mapping would read compressed bytes as numbers. PyTorch itself never compresses.
            with zipfile.ZipFile(self.path) as archive:
                if any(member.compress_type for member in archive.infolist()):
                    raise InputError(f"{self.path} is compressed; write it again with torch.save")
        try:
            content = torch.load(self.path, map_location="cpu", weights_only=True, mmap=mappable)
        except pickle.UnpicklingError:
            raise InputError(
                f"{self.path} is damaged or holds more than tensors. Other objects are not "
                "loaded, since they could run code: save it as {id: tensor}."
            ) from None
        if isinstance(content, torch.Tensor):
            return {BARE: content}
        if not isinstance(content, dict):
            raise InputError(f"{self.path} holds a {type(content).__name__}, not {{id: tensor}}")
        return {key if isinstance(key, str) else shown(key): v for key, v in content.items()}

    def _dimensions(self) -> dict[str, int]:
        return {name: getattr(value, "ndim", 0) for name, value in self._content.items()}

    def _read(self, name: str) -> np.ndarray:
        import torch

        tensor = self._content[name]
        if not isinstance(tensor, torch.Tensor):
            raise InputError(f"the features are a {type(tensor).__name__}, not a tensor")
        _check_size(tensor.shape, tensor.element_size())
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().numpy()


class _Hdf5(ArrayFile):
    """Only hard links are followed, since any other kind can lead out of the file."""

    kind = "HDF5 file"
    has_groups = True

    @cached_property
    def _file(self) -> Any:
        import h5py

        # Shared file systems often cannot lock, and nothing is written.
        return h5py.File(self.path, "r", locking=False)

    def _member(self, name: str) -> Any:
        """The group or data set, or None where a link of another kind is on the way."""
        import h5py

        member = self._file
        for part in name.split("/"):
            if member.id.links.get_info(part.encode()).type != h5py.h5l.TYPE_HARD:
                return None
            member = member[part]
        return member

    def _dimensions(self) -> dict[str, int]:
        import h5py

        dimensions = {}
        for top in self._file:
            member = self._member(top)
            is_group = isinstance(member, h5py.Group)
            for name in [f"{top}/{inner}" for inner in member] if is_group else [top]:
                found = self._member(name) if is_group else member
                # A link counts as features, so that reading it names the cause.
                dimensions[name] = 2 if found is None else getattr(found, "ndim", 0)
        return dimensions

    def _read(self, name: str) -> np.ndarray:
        import h5py

        data = self._member(name)
        if data is not None and not isinstance(data, h5py.Dataset):
            raise InputError(f"{name} in {self.path} is not an array")
        if data is None or data.is_virtual or data.external:
            raise InputError(
                f"{name} in {self.path} is a link or is stored in another file, which is never "
                "followed; copy the data into the file"
            )
        if data.dtype.kind not in "fiu":
            raise InputError(f"the features have type {data.dtype}, not numbers")
        for shape in (data.shape, data.chunks):
            _check_size(shape or (), data.dtype.itemsize)
        if data.size and not data.id.get_storage_size():
            raise InputError(f"{name} in {self.path} was created but never written")
        return np.asarray(data[()])


ARRAY_FILES: dict[str, type[ArrayFile]] = {
    ".npy": _Npy,
    ".npz": _Npz,
    ".pth": _Torch,
    ".pt": _Torch,
    ".h5": _Hdf5,
    ".hdf5": _Hdf5,
}
