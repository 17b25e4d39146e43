"""Read a pickle of plain data. Nothing that the file names is imported or called."""

import io
import pickle
import re
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from densecue.errors import InputError
from densecue.formats.text import reading, shown

_TUPLES = pickle.TUPLE + pickle.TUPLE1 + pickle.TUPLE2 + pickle.TUPLE3
_OBJECTS = pickle.INST + pickle.OBJ + pickle.NEWOBJ + pickle.NEWOBJ_EX + pickle.FROZENSET
_OBJECTS += pickle.EXT1 + pickle.EXT2 + pickle.EXT4 + pickle.EMPTY_SET


class _Dtype:
    """Stands in for NumPy's, since times are often its numbers. Its own code sees no state."""

    def __init__(self, code: str, *flags: object) -> None:
        if not re.fullmatch(r"[fiuUO]\d{1,5}", code):
            raise InputError(f"it holds NumPy values of type {shown(code)}")
        self.code, self.order = code, "<"

    def restore(self, state: list[Any]) -> None:
        self.order = ">" if state[1] == ">" else "<"

    def values(self, data: Any) -> list[Any]:
        if self.code.startswith("O"):
            return list(data)
        return list(np.frombuffer(data, self.order + self.code).tolist())


class _Array(list[Any]):
    def restore(self, state: list[Any]) -> None:
        _, shape, dtype, _, data = state
        self[:] = _vector(data, dtype, shape)


def _vector(data: Any, dtype: _Dtype, shape: list[int], *order: object) -> list[Any]:
    if len(shape) != 1:
        raise InputError(f"it holds a NumPy array of shape {shown(shape)}, not a list")
    return _Dtype.values(dtype, data)


_STAND_INS: dict[str, Callable[..., Any]] = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": lambda: None,
    "numpy.core.multiarray.scalar": lambda dtype, data: _Dtype.values(dtype, data)[0],
    "numpy.core.multiarray._reconstruct": lambda *_: _Array(),
    "numpy.core.numeric._frombuffer": _vector,
    "collections.OrderedDict": lambda: {},
    "collections.defaultdict": lambda *_: {},
    "builtins.dict": lambda: {},
    "builtins.list": lambda: [],
    # How protocol 2 writes bytes.
    "_codecs.encode": lambda text, _: str.encode(text, "latin-1"),
    "builtins.bytes": lambda: b"",
}


def _refuse(unpickler: Any) -> None:
    raise InputError("it holds an object")


def _restore(unpickler: Any) -> None:
    state, target = unpickler.stack.pop(), unpickler.stack[-1]
    if not isinstance(target, _Dtype | _Array):
        _refuse(unpickler)
    target.restore(state)


def _read_bytearray(unpickler: Any) -> None:
    # The standard step sets aside the stated length before it reads.
    (length,) = struct.unpack("<Q", unpickler.read(8))
    unpickler.append(unpickler.read(length))


def _as_list(step: Callable[[Any], None]) -> Callable[[Any], None]:
    """Hashing a deep tuple, as a key, would crash Python. A list is refused as a key."""

    def load(unpickler: Any) -> None:
        step(unpickler)
        unpickler.stack[-1] = list(unpickler.stack[-1])

    return load


class _PlainUnpickler(pickle._Unpickler):
    """The pure Python unpickler, because only its steps can be replaced."""

    dispatch: ClassVar = {
        **pickle._Unpickler.dispatch,
        **{code: _as_list(pickle._Unpickler.dispatch[code]) for code in _TUPLES},
        **dict.fromkeys(_OBJECTS, _refuse),
        pickle.BUILD[0]: _restore,
        pickle.BYTEARRAY8[0]: _read_bytearray,
    }

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        if f"{module}.{name}" not in _STAND_INS:
            raise InputError(f"it names {shown(f'{module}.{name}')}")
        return _STAND_INS[f"{module}.{name}"]


def load_transcripts(content: bytes, path: Path) -> Any:
    """Dictionaries, lists, text and numbers. Tuples and NumPy's vectors come back as lists."""
    with reading(path, "pickle"):
        try:
            data = _PlainUnpickler(io.BytesIO(content), encoding="utf-8").load()
        except InputError as error:
            reason = "Only plain data is loaded from a pickle, since anything else could run code"
            raise InputError(f"{path}: {error}. {reason}.") from None
    # A pickle can name one long list many times over, and so unpack to any size.
    entries = data.values() if isinstance(data, dict) else ()
    texts = (entry.get("text") for entry in entries if isinstance(entry, dict))
    if sum(len(lines) for lines in texts if isinstance(lines, list)) > len(content):
        raise InputError(f"{path} repeats its transcripts: it has more lines than bytes")
    return data
