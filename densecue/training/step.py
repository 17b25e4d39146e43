"""The learning rate's schedule, and one optimiser step over ranks and micro-batches."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from densecue.config.recipe import Train
from densecue.devices import autocast, training_dtype
from densecue.errors import InputError
from densecue.families.network import Batch, Network, to_device
from densecue.training import ranks


def rate_factor(settings: Train, step: int, steps_per_epoch: int) -> float:
    """The share of the peak rate for `step`, counted from 0 over the whole run."""
    total = settings.epochs * steps_per_epoch
    warmup = round(settings.warmup * total)
    if step < warmup:
        return (step + 1) / warmup
    if settings.schedule == "cosine":
        return (1 + math.cos(math.pi * (step - warmup) / (total - warmup))) / 2
    epochs_done = step // steps_per_epoch
    if settings.schedule == "halving" and epochs_done >= settings.halve_after:
        return 0.5 ** (1 + (epochs_done - settings.halve_after) // settings.halve_every)
    return 1.0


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
        # A CUDA graph launches all of a compiled part's kernels in one call.
        self._uses_cuda_graphs = settings.compile and device.type == "cuda"
        if settings.compile:
            # torch keeps only a few versions of a function, so drop those of an earlier run.
            torch.compiler.reset()
            mode = "reduce-overhead" if self._uses_cuda_graphs else "default"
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
        self._dtype = training_dtype(settings.precision, device, network)
        self._scaler = torch.amp.GradScaler(device.type, enabled=self._dtype == torch.float16)
        self._totals: dict[str, Tensor] = {}
        self._counts: dict[str, float] = {}
        self._weights: dict[str, float] = {}
        self._read_before: Tensor | float = 0.0
        self.gradient_norm = torch.zeros(())
        """The last step's norm before clipping. It stays on the device until it is read."""

    def backward(self, micro_batches: Sequence[Batch], is_filler: bool = False) -> None:
        """Leave on every rank the gradient that one process would get from the whole batch."""
        self._optimizer.zero_grad()
        share = 0.0 if is_filler else 1.0
        divisors = self._divisors(micro_batches, share)
        for number, batch in enumerate(micro_batches, 1):
            if self._uses_cuda_graphs:
                self._release_graph_outputs()
            with self._communication(enabled=number == len(micro_batches)):
                with autocast(self._device, self._dtype):
                    terms = self._wrapped(batch)
                # DDP averages over ranks, where a sum is wanted. It also waits for a gradient from
                # every term that it saw, even one whose weight is 0.
                loss = sum(
                    term.sum * (share * ranks.count() * term.weight / divisors[name])
                    for name, term in terms.items()
                    if term.sum.requires_grad
                )
                self._scaler.scale(torch.as_tensor(loss)).backward()
            for name, term in terms.items():
                self._totals[name] = self._totals.get(name, 0) + share * term.sum.detach().double()
                self._counts[name] = self._counts.get(name, 0) + share * term.count
                self._weights[name] = term.weight

    def _divisors(
        self, micro_batches: Sequence[Batch], share: float
    ) -> Mapping[str, float | Tensor]:
        """Each term's count in the whole batch, or 1 in place of 0."""
        each = [self.network.loss_counts(batch) for batch in micro_batches]
        own = {name: share * sum(counts[name] for counts in each) for name in each[0]}
        if ranks.count() == 1:
            return {name: count or 1 for name, count in own.items()}
        # The sums stay on the device, where reading them would wait for the step before.
        on_host = {"counts": torch.tensor(list(own.values()), dtype=torch.float64)}
        summed = ranks.summed(to_device(on_host, self._device)["counts"])
        return dict(zip(own, summed.masked_fill(summed == 0, 1).unbind(), strict=True))

    def _release_graph_outputs(self) -> None:
        """A graph's next run overwrites its outputs, an earlier micro-batch's gradients too."""
        for parameter in self.network.parameters():
            if parameter.grad is not None:
                parameter.grad = parameter.grad.clone()
        torch.compiler.cudagraph_mark_step_begin()

    def _communication(self, enabled: bool) -> Any:
        if enabled or not isinstance(self._wrapped, DistributedDataParallel):
            return nullcontext()
        return self._wrapped.no_sync()

    def update(self, rate_factor: float) -> None:
        for group, peak in zip(self._optimizer.param_groups, self._peak_rates, strict=True):
            group["lr"] = peak * rate_factor
        self._scaler.unscale_(self._optimizer)
        parameters, limit = self.network.parameters(), self._settings.clip_norm
        self.gradient_norm = nn.utils.clip_grad_norm_(parameters, limit)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self.network.after_step()

    def recent_loss(self) -> float:
        """The weighted loss over all ranks since the last call, or since `take_losses`."""
        before, self._read_before = self._read_before, self._sums()
        return self._means(self._read_before - before)["total"]

    def take_losses(self) -> dict[str, float]:
        """Each term's mean over all ranks since the last call, and their weighted `total`."""
        means = self._means(self._sums())
        self._totals, self._counts, self._read_before = {}, {}, 0.0
        return means

    def losses_so_far(self) -> dict[str, list[float]]:
        """Each term's total and count over all ranks, and its weight."""
        terms = zip(self._totals, *self._sums().tolist(), strict=True)
        return {name: [total, count, self._weights[name]] for name, total, count in terms}

    def restore_losses(self, losses: Mapping[str, Sequence[float]]) -> None:
        for name, (total, count, weight) in losses.items():
            own = torch.tensor(total / ranks.count(), dtype=torch.float64, device=self._device)
            self._totals[name], self._counts[name] = own, count / ranks.count()
            self._weights[name] = weight
        self._read_before = self._sums()

    def _sums(self) -> Tensor:
        """A row of the terms' totals and a row of their counts, over all ranks."""
        totals = torch.stack(list(self._totals.values()))
        return ranks.summed(torch.stack([totals, totals.new_tensor(list(self._counts.values()))]))

    def _means(self, sums: Tensor) -> dict[str, float]:
        terms = zip(self._totals, *sums.tolist(), strict=True)
        means = {name: total / (count or 1) for name, total, count in terms}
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
