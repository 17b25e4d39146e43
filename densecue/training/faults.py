"""Name a fault, and tell whether it is worth a restart.

A fault is known by its type and its error number, or by those of its causes. Its text is read only
where a library has no other way to say what happened.
"""

import errno
import re
import shutil
import sqlite3
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from densecue.errors import (
    CrashError,
    DamageError,
    DensecueError,
    HaltError,
    InputError,
    TransientError,
)

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_FILE_SYSTEM = (
    *(errno.EACCES, errno.EROFS, errno.EIO, errno.ESTALE),
    *(errno.ENOENT, errno.EMFILE, errno.ENFILE),
)
# CUDA's error numbers.
_CUDA_NO_MEMORY, _CUDA_BUSY, _CUDA_ECC, _CUDA_LAUNCH_FAILED = 2, 46, 214, 719


class GpuMemoryError(DensecueError):
    """A run that shared its GPU may still fit on a whole one."""


def named_fault(error: BaseException, folder: Path) -> DensecueError | None:
    """Our error for `error`, which arose while writing under `folder`; None for other faults."""
    if isinstance(error, DensecueError):
        return error
    for cause in _with_causes(error):
        number = _error_number(cause)
        if number in _DISK_FULL:
            return HaltError(
                f"the disk that holds {folder} is full. Every finished epoch is safe: free some "
                "space, then repeat the command to continue."
            )
        if _is_out_of_gpu_memory(cause):
            return out_of_memory(cause, GpuMemoryError)
        if isinstance(cause, MemoryError) or _torch_says(cause, "DefaultCPUAllocator: "):
            return out_of_memory(cause)
        if number in _FILE_SYSTEM:
            return HaltError(
                f"a file could not be used: {cause}. Every finished epoch is safe: mend the "
                "cause, then repeat the command to continue."
            )
    return None


def out_of_memory(cause: BaseException, kind: type[DensecueError] = DensecueError) -> DensecueError:
    first_line = str(cause).partition("\n")[0]
    return kind(
        "out of memory. Raise train.accumulation, lower validation.batch_size or "
        f"search.max_concurrent, or use a smaller model. {first_line}"
    )


def worker_fault(error: BaseException, folder: Path) -> DensecueError:
    """Our error for whatever ended a part of a run. Only a `TransientError` is worth a restart.

    Call it in the process where `error` arose, since its causes are not sent to another.
    """
    causes = list(_with_causes(error))
    if isinstance(error, InputError) and any(_error_number(c) in _FILE_SYSTEM for c in causes):
        return DamageError(str(error))
    if named := named_fault(error, folder):
        return named
    summary = f"a worker failed with {type(error).__name__}: {error}"
    trace = "".join(traceback.format_exception(error))
    return (TransientError if any(map(_may_pass, causes)) else CrashError)(f"{summary}\n{trace}")


@contextmanager
def naming_faults(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if named := named_fault(error, folder):
            raise named from None
        raise


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _error_number(error: BaseException) -> int | None:
    if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
        return errno.ENOSPC
    if isinstance(error, shutil.Error | SafetensorError):
        # These two keep only the text of the system's error.
        found = re.search(r"(?:\[Errno|\(os error) (\d+)", str(error))
        return int(found[1]) if found else None
    return error.errno if isinstance(error, OSError) else None


def _is_out_of_gpu_memory(error: BaseException) -> bool:
    # A process that has not imported torch cannot hold one of its errors.
    if not (torch := sys.modules.get("torch")):
        return False
    return (
        isinstance(error, torch.OutOfMemoryError)
        or (isinstance(error, torch.AcceleratorError) and _cuda_number(error) == _CUDA_NO_MEMORY)
        or _torch_says(error, "CUBLAS_STATUS_ALLOC_FAILED")
    )


def _may_pass(error: BaseException) -> bool:
    """Whether it tells of a peer that is gone, or of a fault in a GPU itself."""
    if isinstance(error, ConnectionError | TimeoutError):
        return True
    if not (torch := sys.modules.get("torch")):
        return False
    if isinstance(error, torch.AcceleratorError):
        return _cuda_number(error) in (_CUDA_BUSY, _CUDA_ECC, _CUDA_LAUNCH_FAILED)
    return isinstance(error, torch.distributed.DistError) or _torch_says(error, "gloo/transport/")


def is_gpu_taken(error: BaseException) -> bool:
    """Whether CUDA failed only because other processes hold the GPU."""
    return _is_out_of_gpu_memory(error) or _cuda_number(error) == _CUDA_BUSY


def _cuda_number(error: BaseException) -> int | None:
    return getattr(error, "error_code", None)


def _torch_says(error: BaseException, source: str) -> bool:
    """PyTorch's CPU allocator, cuBLAS and Gloo raise a plain RuntimeError that names its source."""
    return type(error) is RuntimeError and source in str(error)
