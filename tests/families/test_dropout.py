import pytest
import torch

from densecue.families.layers import Dropout, dropout


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_elements_are_dropped_independently_at_the_rate_and_the_rest_scaled(rate):
    torch.manual_seed(0)
    values = torch.ones(100_001, 7, requires_grad=True)
    found = dropout(values, rate)
    assert found.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-4)
    # Four neighbours share a draw, so each of the four places is checked, and each pair of them.
    dropped = (found == 0).flatten()[:-3].view(-1, 4).float()
    assert dropped.mean(dim=0).tolist() == pytest.approx([rate] * 4, abs=0.005)
    torch.testing.assert_close(dropped.T.corrcoef(), torch.eye(4), atol=0.01, rtol=0)
    found.sum().backward()
    torch.testing.assert_close(values.grad, found)


def test_it_follows_torchs_seed_and_rests_outside_training():
    values, layer, found = torch.ones(99), Dropout(0.5), []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        found.append(layer(values).tolist())
    assert found[0] == found[1] != found[2]
    assert layer.eval()(values) is values


def test_the_extreme_rates():
    assert dropout(torch.ones(9), 1e-9).tolist() == [1] * 9
    assert dropout(torch.ones(9), 1.0).tolist() == [0] * 9
