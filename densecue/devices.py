"""The device and the precision in which a network computes. Its weights stay in fp32."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import nn

from densecue.errors import InputError

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# In a smaller network, a CPU spends as long on the casts as it saves on the products.
_FEWEST_PARAMETERS_FOR_CPU_BF16 = 10_000_000


def choose_device(name: str | None) -> torch.device:
    """The named device; by default a GPU if there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"cannot use the device {name}: {str(error).splitlines()[0]}") from None
    return device


def training_dtype(precision: str, device: torch.device, network: nn.Module) -> torch.dtype:
    if precision != "auto":
        return _DTYPES[precision]
    # fp16 is never chosen for the user: T5 overflows in it.
    if device.type == "cpu":
        size = sum(parameter.numel() for parameter in network.parameters())
        pays = cpu_has_bf16() and size >= _FEWEST_PARAMETERS_FOR_CPU_BF16
    else:
        pays = _is_gpu_with_bf16(device)
    return torch.bfloat16 if pays else torch.float32


def prediction_dtype(precision: str, device: torch.device) -> torch.dtype:
    """`auto` keeps a CPU to fp32, so that every processor gives the same events."""
    if precision not in (known := ("auto", "fp32", "bf16")):
        raise InputError(f"the precision {precision!r} is none of {', '.join(known)}")
    if precision != "auto":
        return _DTYPES[precision]
    return torch.bfloat16 if _is_gpu_with_bf16(device) else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


@contextmanager
def predicting(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    if dtype == torch.float32:
        with torch.inference_mode():
            yield
    else:
        # In inference mode, autocast would cast every weight again for each token.
        with torch.no_grad(), autocast(device, dtype):
            yield


def _is_gpu_with_bf16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def cpu_has_bf16() -> bool:
    """Whether it multiplies bf16 in hardware. Emulated, bf16 is slower than fp32."""
    if hasattr(torch.cpu, "get_capabilities"):  # torch 2.9 lacks it.
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    description = Path("/proc/cpuinfo")
    return description.is_file() and "avx512_bf16" in description.read_text()
