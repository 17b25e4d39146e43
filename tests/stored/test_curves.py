"""Each family learns as it did: the same weights at the start, examples, losses and steps."""

import json

import pytest

from densecue.families import NAMES
from tests.stored.write_curve import CURVES, loss_curve


@pytest.mark.parametrize("family", NAMES)
def test_training_follows_the_stored_loss_curve(shared_output, family):
    file = CURVES / f"{family}.json"
    assert file.exists(), f"write it with: python -m tests.stored.write_curve {family}"
    stored = json.loads(file.read_text())
    for found, expected in zip(loss_curve(family, shared_output), stored, strict=True):
        # Other kernels move a term by about 1e-7 of itself, and two swapped batches by 1e-2.
        assert found == pytest.approx(expected, rel=1e-4, abs=1e-6)
