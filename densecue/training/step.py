"""One optimiser step over a batch that is split among ranks and pieces."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from densecue.config.recipe import Train
from densecue.errors import InputError
from densecue.families.network import Batch, Network
from densecue.training import ranks

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# In a smaller network, a CPU spends as long on the casts as it saves on the products.
_FEWEST_PARAMETERS_FOR_CPU_BF16 = 10_000_000


def compute_dtype(precision: str, device: torch.device, network: nn.Module) -> torch.dtype:
    if precision != "auto":
        return _DTYPES[precision]
    # fp16 is never chosen for the user: T5 overflows in it.
    if device.type == "cuda":
        pays = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        size = sum(parameter.numel() for parameter in network.parameters())
        pays = device.type == "cpu" and cpu_has_bf16() and size >= _FEWEST_PARAMETERS_FOR_CPU_BF16
    return torch.bfloat16 if pays else torch.float32


def cpu_has_bf16() -> bool:
    """Whether it multiplies bf16 in hardware. Emulated, bf16 is slower than fp32."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _compiled(function: Callable[..., Any], network: nn.Module, mode: str) -> Callable[..., Any]:
    """Validation stays uncompiled, so that it computes what the saved model will."""
    compiled = torch.compile(function, mode=mode)

    def call(*args: Any, **kwargs: Any) -> Any:
        if not network.training:
            return function(*args, **kwargs)
        try:
            return compiled(*args, **kwargs)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # The compiler's errors have no public class.
            reason = str(error).strip().partition("\n")[0]
        # If the fault is not the compiler's, this raises it as it is.
        function(*args, **kwargs)
        raise InputError(f"train.compile=true does not work here: {reason}")

    return call


class Stepper:
    def __init__(self, network: Network, settings: Train, device: torch.device) -> None:
        self.network, self._settings, self._device = network, settings, device
        if settings.compile:
            # CUDA graphs launch all of a compiled part's kernels in one call.
            mode = "reduce-overhead" if device.type == "cuda" else "default"
            network.compile_step(lambda function: _compiled(function, network, mode))
        self._wrapped: nn.Module = network
        if ranks.count() > 1:
            # Switches leave parts of a network out of the loss. Buffers are constants.
            self._wrapped = DistributedDataParallel(
                network, find_unused_parameters=True, broadcast_buffers=False
            )
        groups = network.parameter_groups(settings.lr)
        self._peak_rates = [group["lr"] for group in groups]
        kind = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
        self._optimizer = kind(groups, weight_decay=settings.weight_decay, fused=True)
        self._dtype = compute_dtype(settings.precision, device, network)
        self._scaler = torch.amp.GradScaler(device.type, enabled=self._dtype == torch.float16)
        self._totals: dict[str, Tensor] = {}
        self._counts: dict[str, float] = {}
        self._weights: dict[str, float] = {}

    def backward(self, pieces: Sequence[Batch], is_filler: bool = False) -> None:
        """Leave on every rank the gradient that one process would get from the whole batch."""
        self._optimizer.zero_grad()
        share = 0.0 if is_filler else 1.0
        counts = self._batch_counts(pieces, share)
        for number, piece in enumerate(pieces, 1):
            with self._communication(enabled=number == len(pieces)):
                with torch.autocast(self._device.type, self._dtype, self._dtype != torch.float32):
                    terms = self._wrapped(piece)
                # DDP averages over ranks, where a sum is wanted. It also waits for a gradient from
                # every term that it saw, even one whose weight is 0.
                loss = sum(
                    term.sum * (share * ranks.count() * term.weight / (counts[name] or 1))
                    for name, term in terms.items()
                    if term.sum.requires_grad
                )
                self._scaler.scale(torch.as_tensor(loss)).backward()
            for name, term in terms.items():
                self._totals[name] = self._totals.get(name, 0) + share * term.sum.detach().double()
                self._counts[name] = self._counts.get(name, 0) + share * term.count
                self._weights[name] = term.weight

    def _batch_counts(self, pieces: Sequence[Batch], share: float) -> dict[str, float]:
        by_piece = [self.network.loss_counts(piece) for piece in pieces]
        counts = {name: share * sum(piece[name] for piece in by_piece) for name in by_piece[0]}
        return self._summed(counts) if ranks.count() > 1 else counts

    def _summed(self, values: dict[str, float]) -> dict[str, float]:
        local = torch.tensor(list(values.values()), dtype=torch.float64, device=self._device)
        return dict(zip(values, ranks.summed(local).tolist(), strict=True))

    def _communication(self, enabled: bool) -> Any:
        if enabled or not isinstance(self._wrapped, DistributedDataParallel):
            return nullcontext()
        return self._wrapped.no_sync()

    def update(self, rate_factor: float) -> None:
        for group, peak in zip(self._optimizer.param_groups, self._peak_rates, strict=True):
            group["lr"] = peak * rate_factor
        self._scaler.unscale_(self._optimizer)
        nn.utils.clip_grad_norm_(self.network.parameters(), self._settings.clip_norm)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self.network.after_step()

    def take_losses(self) -> dict[str, float]:
        """Each term's mean over all ranks since the last call, and their weighted `total`."""
        totals = self._summed({name: float(total) for name, total in self._totals.items()})
        counts = self._summed(self._counts)
        means = {name: total / (counts[name] or 1) for name, total in totals.items()}
        self._totals, self._counts = {}, {}
        return {"total": sum(self._weights[name] * mean for name, mean in means.items()), **means}

    def state(self) -> dict[str, Any]:
        return {
            "network": self.network.weights(),
            "optimizer": self._optimizer.state_dict(),
            "scaler": self._scaler.state_dict(),
        }

    def restore(self, state: dict[str, Any], source: str) -> None:
        self.network.load_weights(state["network"], source)
        self._optimizer.load_state_dict(state["optimizer"])
        self._scaler.load_state_dict(state["scaler"])
