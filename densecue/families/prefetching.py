"""Have each step's batch on the device before the step begins."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import torch

from densecue.families.network import Batch, collate

_Examples = Sequence[Mapping[str, np.ndarray]]


def prefetched(
    steps: Iterable[_Examples], accumulation: int, device: torch.device
) -> Iterator[list[Batch]]:
    """Each step's micro-batches. A thread collates, pins and copies the next step's meanwhile."""
    with ThreadPoolExecutor(max_workers=1) as thread:
        current = None
        for examples in steps:
            following = thread.submit(_micro_batches, examples, accumulation, device)
            if current:
                yield current.result()
            current = following
        if current:
            yield current.result()


def _micro_batches(examples: _Examples, accumulation: int, device: torch.device) -> list[Batch]:
    count = min(accumulation, len(examples))
    # A new thread starts on GPU 0, which may be another rank's.
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        return [collate(examples[first::count], device) for first in range(count)]
