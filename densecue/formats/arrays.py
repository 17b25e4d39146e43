"""Named arrays in NumPy, safetensors, PyTorch and HDF5 files, none of which can run code."""

import math
import pickle
import zipfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from densecue.errors import InputError
from densecue.formats.text import MAX_FEATURE_BYTES, reading, shown

HDF5_SUFFIXES = (".h5", ".hdf5")
BARE = ""
"""The name of an array that has none."""


class StoredArray(NamedTuple):
    shape: Sequence[int]
    item_bytes: int
    load: Callable[[], Any]


Arrays = Iterator[tuple[str, StoredArray]]


def frames_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """Without the axes of length 1 that a batch or a pooling layer leaves."""
    kept = tuple(size for size in shape if size != 1)
    return tuple(shape) if len(shape) <= 2 else (1,) * (2 - len(kept)) + kept


def list_arrays(path: Path) -> dict[str, StoredArray]:
    """None is loaded yet. In a name, `/` joins an HDF5 group and its member."""
    with reading(path, f"{path.suffix} file"):
        return dict(ARRAY_FILES[path.suffix.lower()](path))


def load_array(path: Path, array: StoredArray) -> Any:
    _check_size(array.shape, array.item_bytes)
    with reading(path, f"{path.suffix} file"):
        return array.load()


def _check_size(shape: Sequence[int], item_bytes: int) -> None:
    """A few bytes of header can ask for any amount of memory."""
    if math.prod(shape) * item_bytes > MAX_FEATURE_BYTES:
        limit = f"the limit of {MAX_FEATURE_BYTES // 2**30} GiB for a video"
        raise InputError(f"the features have shape {tuple(shape)}, past {limit}")


def _numpy_array(open_stream: Callable[[], IO[bytes]]) -> StoredArray:
    def load() -> np.ndarray:
        with open_stream() as stream:
            return npy.read_array(stream, allow_pickle=False)

    npy = np.lib.format
    with open_stream() as stream:
        is_old = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
    return StoredArray(shape, dtype.itemsize, load)


def _npy(path: Path) -> Arrays:
    yield BARE, _numpy_array(lambda: path.open("rb"))


def _npz(path: Path) -> Arrays:
    archive = zipfile.ZipFile(path)
    for member in archive.namelist():
        if member.endswith(".npy"):
            yield member.removesuffix(".npy"), _numpy_array(partial(archive.open, member))


def _torch(path: Path) -> Arrays:
    import torch

    def load(tensor: Any) -> np.ndarray:
        if not isinstance(tensor, torch.Tensor):
            raise InputError(f"the features are a {type(tensor).__name__}, not a tensor")
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().numpy()

    if mappable := zipfile.is_zipfile(path):
        # Mapping would read compressed bytes as numbers. PyTorch itself never compresses.
        with zipfile.ZipFile(path) as archive:
            if any(member.compress_type for member in archive.infolist()):
                raise InputError(f"{path} is compressed; write it again with torch.save")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=mappable)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} is damaged or holds more than tensors. Other objects are not loaded, since "
            "they could run code: save it as {id: tensor}."
        ) from None
    for key, value in content.items() if isinstance(content, dict) else [(BARE, content)]:
        shape, size = (value.shape, value.itemsize) if isinstance(value, torch.Tensor) else ((), 0)
        name = key if isinstance(key, str) else shown(key)
        yield name, StoredArray(shape, size, partial(load, value))


def _safetensors(path: Path) -> Arrays:
    from safetensors import safe_open

    def load(name: str) -> Any:
        if file.get_slice(name).get_dtype() == "BF16":  # NumPy has no such type.
            return safe_open(path, "pt").get_tensor(name).float()
        return file.get_tensor(name)

    file = safe_open(path, "numpy")
    for name in file.offset_keys():
        stored = file.get_slice(name)
        item_bytes = 2 if stored.get_dtype().endswith("16") else 4
        yield name, StoredArray(stored.get_shape(), item_bytes, partial(load, name))


def _hdf5(path: Path) -> Arrays:
    """Only hard links are followed, since any other kind can lead out of the file."""
    import h5py

    def load(group: Any, name: str) -> Any:
        data = member(group, name)
        if data is None or data.is_virtual or data.external:
            raise InputError(
                f"{name} in {path} is a link or is stored in another file, which is never "
                "followed; copy the data into the file"
            )
        if data.dtype.kind not in "fiu":
            raise InputError(f"the features have type {data.dtype}, not numbers")
        _check_size(data.chunks or (), data.dtype.itemsize)
        if data.size and not data.id.get_storage_size():
            raise InputError(f"{name} in {path} was created but never written")
        return data[()]

    def member(group: Any, name: str) -> Any:
        return group[name] if isinstance(group.get(name, getlink=True), h5py.HardLink) else None

    def arrays(group: Any, prefix: str = "") -> Arrays:
        for name in group:
            found = member(group, name)
            if not isinstance(found, h5py.Group):
                # A link counts as a matrix, so that reading it names the cause.
                shape = (0, 0) if found is None else found.shape or ()
                size = 0 if found is None else found.dtype.itemsize
                yield prefix + name, StoredArray(shape, size, partial(load, group, name))
            elif not prefix:
                yield from arrays(found, f"{name}/")

    # Shared file systems often cannot lock, and nothing is written.
    return arrays(h5py.File(path, "r", locking=False))


ARRAY_FILES: dict[str, Callable[[Path], Arrays]] = {
    ".npy": _npy,
    ".npz": _npz,
    ".safetensors": _safetensors,
    **dict.fromkeys((".pth", ".pt"), _torch),
    **dict.fromkeys(HDF5_SUFFIXES, _hdf5),
}
