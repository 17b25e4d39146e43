"""The counter of waits sees each kind, and nothing else."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from densecue.families.network import on_host, to_device
from tests.families.waits import DEVICE, counted_waits


def waits_of(use):
    """`use` gets numbers (3,) that derive from a parameter, and a batch on the device."""
    network, batch = torch.nn.Linear(3, 3), {"rows": torch.tensor([2, 0, 1])}
    with counted_waits(network) as waits:
        use(network.bias.detach() * 2, to_device(batch, DEVICE))
    return waits


WAITS = {
    "item": [
        lambda x, batch: x.sum().item(),
        lambda x, batch: bool(x[0] > 0),
        lambda x, batch: int(batch["rows"].max()),
        lambda x, batch: float(torch.ones((), device=x.device)),
        lambda x, batch: x[: batch["rows"][0]],
    ],
    "tolist": [lambda x, batch: batch["rows"].tolist()],
    "numpy": [lambda x, batch: x.numpy()],
    "__array__": [lambda x, batch: np.asarray(x)],
    "cpu": [lambda x, batch: x.cpu().numpy(), lambda x, batch: x.to("cpu").tolist()],
    "equal": [lambda x, batch: torch.equal(x, x)],
    "nonzero": [lambda x, batch: x.nonzero(), lambda x, batch: torch.where(x > 0)],
    "masked_select": [lambda x, batch: x.masked_select(x > 0)],
    "mask": [lambda x, batch: x[x > 0], lambda x, batch: x.__setitem__(x == x, x + 1)],
    "_unique2": [lambda x, batch: batch["rows"].unique()],
    "bincount": [lambda x, batch: batch["rows"].bincount()],
    "repeat_interleave": [lambda x, batch: x.repeat_interleave(batch["rows"])],
    "blocking copy": [
        lambda x, batch: torch.ones(3).to(x.device),
        lambda x, batch: torch.ones(3).to(x),
        lambda x, batch: torch.tensor([1, 2], device=x.device),
        lambda x, batch: torch.as_tensor(np.ones(3), device=x.device),
        lambda x, batch: x.new_tensor([1, 2]),
        lambda x, batch: x.copy_(torch.ones(3)),
        lambda x, batch: x[[0, 2]],
        lambda x, batch: x[on_host(batch)["rows"]],
        lambda x, batch: x.__setitem__(batch["rows"], 1.0),
    ],
    "host operand": [lambda x, batch: x + torch.arange(3)],
}


@pytest.mark.parametrize(("kind", "use"), [(k, use) for k, uses in WAITS.items() for use in uses])
def test_each_kind_of_wait_counts_once_at_its_line(kind, use):
    assert waits_of(use) == [(kind, f"{__file__}:{use.__code__.co_firstlineno}")]


@pytest.mark.parametrize(
    "use",
    [
        lambda x, batch: on_host(batch)["rows"].nonzero().tolist(),
        lambda x, batch: x + torch.ones(3).to(x.device, non_blocking=True),
        lambda x, batch: x.to(torch.float64).to(x.device) * torch.tensor(2.0),
        lambda x, batch: x[batch["rows"]] + torch.arange(3, device=x.device),
        lambda x, batch: x.__setitem__(x > 0, 0.0),
        lambda x, batch: x.repeat_interleave(2),
        lambda x, batch: x.repeat_interleave(batch["rows"], output_size=3),
        lambda x, batch: F.one_hot(batch["rows"], 3),
        lambda x, batch: x.requires_grad_()[batch["rows"]].sum().backward(),
    ],
)
def test_work_that_a_gpu_queues_is_free(use):
    assert waits_of(use) == []
