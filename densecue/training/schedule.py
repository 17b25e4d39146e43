"""The learning rate over a run."""

import math

from densecue.config.recipe import Train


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
