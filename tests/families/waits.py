"""Count, on a CPU, the places where a GPU would make the host wait.

`DEVICE` is the CPU under another name. A tensor is taken to lie there if it is the network's, was
made or moved there, or derives from one that was; its `device` then reads as `DEVICE`.

Two things stay unseen: whether a non-blocking copy is from pinned memory, and code that runs only
where `device.type == "cuda"`.
"""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from densecue.config.recipe import Train
from densecue.families.network import Batch, Network, on_host, to_device
from densecue.training.step import Stepper

DEVICE = torch.device("cpu", 0)

_TORCH = str(Path(torch.__file__).parent)
_READS = {"tolist", "numpy", "__array__", "cpu", "__repr__", "__format__"}
_FROM_VALUES = {"tensor", "as_tensor", "asarray", "new_tensor"}
# The host needs their result, or the size of it.
_WAITING_OPERATORS = {
    "_local_scalar_dense",
    "equal",
    "allclose",
    "nonzero",
    "masked_select",
    "_unique",
    "_unique2",
    "unique_dim",
    "unique_consecutive",
    "bincount",
    "_linalg_check_errors",
}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_MAY_MIX_DEVICES = {"__getitem__", "__setitem__", "_pack_padded_sequence"}


class Wait(NamedTuple):
    kind: str
    """The method or operator, `mask`, `blocking copy`, or `host operand`, which a GPU refuses."""
    place: str


class _Tracker:
    def __init__(self) -> None:
        self.waits: list[Wait] = []
        self.is_paused = False
        self._storages: set[StorageWeakRef] = set()

    def place_on_device(self, values: Any) -> None:
        self._storages.update(map(_storage, _tensors(values)))

    def is_on_device(self, value: Any) -> bool:
        return isinstance(value, Tensor) and _storage(value) in self._storages

    def record(self, kind: str) -> None:
        if not self.is_paused:
            frames = (f for f in _callers() if not f.filename.startswith(_TORCH))
            frame = next(frames)
            self.waits.append(Wait(kind, f"{frame.filename}:{frame.lineno}"))

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.is_paused = True
        try:
            yield
        finally:
            self.is_paused = False


def _callers() -> list[traceback.FrameSummary]:
    return [frame for frame in reversed(traceback.extract_stack()) if frame.filename != __file__]


def _tensors(values: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def _storage(tensor: Tensor) -> StorageWeakRef:
    with torch._C.DisableTorchFunction():
        return StorageWeakRef((tensor._values() if tensor.is_sparse else tensor).untyped_storage())


class _Calls(TorchFunctionMode):
    """Copies between host and device, which on a CPU reach no operator."""

    def __init__(self, tracker: _Tracker) -> None:
        super().__init__()
        self._tracker = tracker

    def __torch_function__(self, func, types, args=(), kwargs=None):
        tracker, kwargs, name = self._tracker, kwargs or {}, getattr(func, "__name__", "")
        first_is_on_device = bool(args) and tracker.is_on_device(args[0])
        if func == Tensor.device.__get__ and first_is_on_device:
            return DEVICE
        if name == "to":
            return self._moved(*args, **kwargs)
        if name in _READS and first_is_on_device:
            tracker.record(name)
            with tracker.paused():
                return self._host_copy(args[0]) if name == "cpu" else func(*args, **kwargs)
        if name in _FROM_VALUES and not tracker.is_on_device(args[name == "new_tensor"]):
            if kwargs.get("device", DEVICE if first_is_on_device else None) == DEVICE:
                tracker.record("blocking copy")
                return self._device_copy(func(*args, **kwargs))
        elif name == "copy_" and first_is_on_device != tracker.is_on_device(args[1]):
            if not (kwargs.get("non_blocking") or any(args[2:])):
                tracker.record("blocking copy")
        elif name == "one_hot" and (*args[1:], kwargs.get("num_classes", -1))[0] > 0:
            with tracker.paused():  # Only a CPU reads the classes, to check them.
                return func(*args, **kwargs)
        elif name not in _MAY_MIX_DEVICES:
            operands = _tensors((args, kwargs))
            on_the_host = [t for t in operands if t.ndim and not tracker.is_on_device(t)]
            if on_the_host and any(map(tracker.is_on_device, operands)):
                tracker.record("host operand")
        return func(*args, **kwargs)

    def _moved(self, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        tracker = self._tracker
        options = {key: value for key, value in kwargs.items() if key != "copy"}
        device, _, non_blocking, _ = torch._C._nn._parse_to(*args, **options)
        if args and tracker.is_on_device(args[0]):
            device = DEVICE
        moved = tensor.to(*args, **kwargs)
        if device == DEVICE and not tracker.is_on_device(tensor):
            if not non_blocking:
                tracker.record("blocking copy")
            return self._device_copy(moved)
        # torch's own code gets a tensor's device from C++, where it is the plain CPU.
        leaves = device not in (None, DEVICE) and tracker.is_on_device(tensor)
        if leaves and not _callers()[0].filename.startswith(_TORCH):
            tracker.record("cpu")
            return self._host_copy(moved)
        return moved

    def _device_copy(self, tensor: Tensor) -> Tensor:
        copy = tensor.clone()
        self._tracker.place_on_device(copy)
        return copy

    def _host_copy(self, tensor: Tensor) -> Tensor:
        return torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor)


class _Operators(TorchDispatchMode):
    """Follows what derives from the device, also inside torch's functions and the backward pass."""

    def __init__(self, tracker: _Tracker) -> None:
        super().__init__()
        self._tracker = tracker

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        tracker, kwargs, name = self._tracker, kwargs or {}, func.overloadpacket.__name__
        with torch._C.DisableTorchFunction():
            result = func(*args, **kwargs)
            if any(map(tracker.is_on_device, _tensors((args, kwargs)))):
                if kind := self._wait(name, args, kwargs):
                    tracker.record(kind)
                if name != "copy_":
                    tracker.place_on_device(result)
            elif kwargs.get("device") == DEVICE:
                tracker.place_on_device(result)
        return result

    def _wait(self, name: str, args: Any, kwargs: Any) -> str | None:
        if name in _WAITING_OPERATORS:
            return "item" if name == "_local_scalar_dense" else name
        if name == "repeat_interleave" and kwargs.get("output_size") is None:
            return name
        if name not in _INDEXING:
            return None
        is_on_device, indices, values = self._tracker.is_on_device, _tensors(args[1]), args[2:3]
        writes_a_number = any(not value.ndim and not is_on_device(value) for value in values)
        if any(index.dtype == torch.bool for index in indices):
            # Writing one number under one mask is `masked_fill_`.
            return None if writes_a_number and len(indices) == 1 else "mask"
        return None if all(map(is_on_device, indices)) and not writes_a_number else "blocking copy"


@contextmanager
def counted_waits(network: nn.Module) -> Iterator[list[Wait]]:
    """The waits so far. Move batches inside it, with `to_device(batch, DEVICE)`."""
    tracker = _Tracker()
    tracker.place_on_device([*network.parameters(), *network.buffers()])
    with _Calls(tracker), _Operators(tracker):
        yield tracker.waits


def step_waits(network: Network, settings: Train, micro_batches: Sequence[Batch]) -> list[Wait]:
    """The waits of one whole training step, from its batches' copies to `after_step`."""
    on_the_host = [on_host(batch) for batch in micro_batches]
    stepper = Stepper(network.train(), settings, DEVICE)
    with counted_waits(network) as waits:
        stepper.backward([to_device(batch, DEVICE) for batch in on_the_host])
        stepper.update(1.0)
    return waits
