import pytest

from densecue import InputError
from densecue.config.recipe import Resources
from densecue.distributed.actors import plan_actors
from densecue.distributed.resources import Allocation, Node, allocate

HEAD, LAPTOP, SERVER = Node(0, 0), Node(2, 0), Node(24, 4)


@pytest.mark.parametrize(
    ("request_", "nodes", "expected"),
    [
        ({}, [LAPTOP], (1, 2, 0, 1)),
        ({"workers": 2}, [LAPTOP], (2, 1, 0, 1)),
        ({"workers": 3}, [LAPTOP], (3, 0.5, 0, 1)),
        ({"cpus_per_worker": 1}, [HEAD, LAPTOP], (1, 1, 0, 2)),
        ({}, [Node(32, 0)], (1, 8, 0, 4)),
        ({"workers": 4}, [HEAD, SERVER, SERVER], (4, 6, 1, 2)),
        ({"gpus_per_worker": 0.4}, [SERVER], (1, 3, 0.4, 8)),
        ({"gpus_per_worker": 0}, [SERVER], (1, 8, 0, 3)),
        (
            {"workers": 2, "cpus_per_worker": 4, "gpus_per_worker": 1, "autoscaled_workers": 7},
            [HEAD],
            (2, 4, 1, 3),
        ),
    ],
)
def test_shares(request_, nodes, expected):
    assert allocate(Resources(**request_), nodes) == Allocation(*expected)


@pytest.mark.parametrize(
    ("request_", "runs", "expected"),
    [
        # No GPU is shared while another would stand idle.
        ({}, 4, (1, 6, 1, 4)),
        ({}, 9, (1, 3, 0.5, 8)),
        ({}, 12, (1, 2, 0.3333, 12)),
        ({}, 40, (1, 1, 0.25, 16)),
        ({"cpus_per_worker": 3}, 40, (1, 3, 0.5, 8)),
        ({"gpus_per_worker": 1}, 40, (1, 6, 1, 4)),
        # NCCL refuses two ranks on one GPU.
        ({"workers": 2}, 40, (2, 6, 1, 2)),
    ],
)
def test_small_models_share_a_gpu(request_, runs, expected):
    assert allocate(Resources(**request_), [HEAD, SERVER], 4, runs) == Allocation(*expected)


@pytest.mark.parametrize(
    ("request_", "nodes", "setting"),
    [
        ({"gpus_per_worker": 1}, [LAPTOP], "gpus_per_worker"),
        ({"workers": 5}, [SERVER], "gpus_per_worker"),
        ({"workers": 9}, [LAPTOP], "cpus_per_worker"),
        # There are four CPUs, but no node has three.
        ({"cpus_per_worker": 3}, [LAPTOP, LAPTOP], "cpus_per_worker"),
        ({}, [HEAD], "cpus_per_worker"),
    ],
)
def test_requests_that_can_never_be_met(request_, nodes, setting):
    with pytest.raises(InputError, match=f"Lower resources.workers or resources.{setting}"):
        allocate(Resources(**request_), nodes)


@pytest.mark.parametrize(
    ("workers", "use_gpus", "can_grow", "expected"),
    [
        (None, True, False, (4, 6, 1)),
        (None, False, False, (6, 4, 0)),
        (2, False, False, (2, 8, 0)),
        # Actors beyond the one node that is awake are as large as those on it.
        (10, True, True, (10, 6, 1)),
    ],
)
def test_actors_for_videos(workers, use_gpus, can_grow, expected):
    plan = plan_actors(workers, 100, [HEAD, SERVER], use_gpus, can_grow)
    assert (plan.workers, plan.cpus, plan.gpus) == expected
