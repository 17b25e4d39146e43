import threading

import numpy as np

from densecue.families import network
from densecue.families.network import collate
from tests.local import CPU


def test_the_next_step_is_collated_during_this_one(monkeypatch):
    collated = {first: threading.Event() for first in (0, 1, 3, 4, 6)}

    def watched(examples, device):
        collated[int(examples[0]["row"])].set()
        return collate(examples, device)

    monkeypatch.setattr(network, "collate", watched)
    steps = ([{"row": np.array(row)} for row in rows] for rows in ([0, 1, 2], [3, 4, 5], [6]))
    batches = network.prefetched(steps, 2, CPU)
    first = next(batches)
    assert collated[4].wait(timeout=30)
    assert not collated[6].is_set()
    rows = [[batch["row"].tolist() for batch in step] for step in (first, *batches)]
    assert rows == [[[0, 2], [1]], [[3, 5], [4]], [[6]]]
