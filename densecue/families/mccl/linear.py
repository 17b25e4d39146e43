"""A linear layer that predicts faster on a CPU."""

import torch
from torch import Tensor, nn

# Below this, preparing a kernel for the shape costs more than it saves.
_FEWEST_MULTIPLICATIONS = 2**24
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()


class Linear(nn.Linear):
    """torch gives fp32 products to MKL, which leaves a third of an AMD processor's speed unused.

    oneDNN does not, but its operator has no gradient.
    """

    def forward(self, input: Tensor) -> Tensor:
        if (
            _HAS_ONEDNN
            and input.is_cpu
            and input.dtype == torch.float32
            and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
            and input.numel() * self.out_features >= _FEWEST_MULTIPLICATIONS
        ):
            return torch.ops.mkldnn._linear_pointwise(input, self.weight, self.bias, "none", [], "")
        return super().forward(input)
