"""Draw tokens so that a video gets the same ones in any batch, on any rank and at any time."""

import torch
from torch import Tensor

# One stray word spoils a caption, and a few samples cannot outvote it.
WORD_TEMPERATURE = 0.5


def fixed_draws(samples: int, steps: int, device: torch.device) -> Tensor:
    """Numbers in (0, 1) of shape (steps, samples). Each step's are evenly spread, and shuffled."""
    generator = torch.Generator().manual_seed(0)
    order = torch.rand(steps, 2, samples, generator=generator)
    return ((order[:, 0].argsort(dim=1) + 0.01 + 0.98 * order[:, 1]) / samples).to(device)


def drawn_tokens(logits: Tensor, draws: Tensor) -> Tensor:
    """The token (...) on which each draw falls under the softmax of logits (..., tokens)."""
    running = logits.float().softmax(dim=-1).cumsum(dim=-1)
    below = running < draws[..., None] * running[..., -1:]
    return below.sum(dim=-1)
